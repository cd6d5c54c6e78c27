#include "passes/siblings.h"

#include <algorithm>
#include <set>

#include "graph/views.h"
#include "passes/chains.h"

namespace fuselage {
namespace {

struct Bias {
  Value sum;          // null if there is none
  Expr term = -0.0F;  // at the product's coordinates
};

bool varies_only_by_column(const Expr& term, int rank) {
  const uint64_t column = uint64_t{1} << (rank - 1);
  bool constant = !term->symbolic && (term->vars & ~column) == 0 && !uses_arg(term);
  visit(term, [&](const Expr& part) { constant &= part->op != Op::Load || part->node->constant; });
  return constant;
}

struct Follower {
  const Node* node;
  Expr body;  // at the product's coordinates, with Arg 0 for the element that it follows
};

// The only reader of `node`, which is `product` or follows it, if that is an elementwise map.
std::optional<Follower> follower_of(const Node& node, Value product, const SoleReaders& readers) {
  const Value reader(readers.at(&node));
  if (!reader || reader->kind != Node::Kind::Map || !is_float(node.dtype) ||
      reader.size().hash() != product.size().hash())
    return std::nullopt;
  const Expr position = flatten(coordinates(product.shape()), product.shape());
  const std::optional<Expr> body = in_terms_of(reader.at_flat(position), node, position);
  return body ? std::optional(Follower{reader.node(), *body}) : std::nullopt;
}

// A constant row that is added to the product before anything else reads it.
Bias find_bias(Value product, const SoleReaders& readers) {
  const Expr element = Expr::arg(0, Type::F32);
  for (auto next = follower_of(*product.node(), product, readers); next;
       next = follower_of(*next->node, product, readers)) {
    const auto& [node, body] = *next;
    if (node->placement != Placement::Auto || node->dtype != product.dtype()) break;
    if (body.same_as(element)) continue;
    if (body->op != Op::Add) break;
    for (const size_t side : {0, 1}) {
      const Expr& term = body->args[1 - side];
      if (body->args[side].same_as(element) && varies_only_by_column(term, product.rank()))
        return {Value(node), term};
    }
    break;
  }
  return {};
}

}  // namespace

SoleReaders find_sole_readers(const Graph& graph, std::span<const Value> outputs) {
  SoleReaders readers;
  for (const Value output : outputs) readers[output.node()] = nullptr;
  for (const Value value : graph.live_nodes(outputs)) {
    if (value->base != nullptr) readers[value->base] = nullptr;
    for (const Expr& load : loads_of(*value.node())) {
      const Node*& reader = readers.try_emplace(load->node, value.node()).first->second;
      if (reader != value.node()) reader = nullptr;
    }
  }
  return readers;
}

bool each_makes_an_output(const std::vector<Value>& siblings, std::span<const Value> outputs,
                          const SoleReaders& readers) {
  std::set<const Node*> made;
  for (const Value sibling : siblings) {
    const Node* last = sibling.node();
    while (const auto next = follower_of(*last, sibling, readers)) last = next->node;
    if (std::ranges::count(outputs, last, &Value::node) > 0) made.insert(last);
  }
  return made.size() == siblings.size();
}

Value side_by_side(const std::vector<Value>& siblings) {
  std::vector<Value> twins;
  for (const Value sibling : siblings) twins.push_back(sibling.graph().preserve(sibling));
  return concat(twins, -1);
}

std::vector<std::pair<Value, Value>> hand_out_columns(Value merged,
                                                      const std::vector<Value>& siblings,
                                                      const SoleReaders& readers) {
  Graph& graph = merged.graph();
  const int axis = merged.rank() - 1;
  std::vector<std::pair<Value, Value>> parts;
  std::vector<Value> biases;
  bool biased = false;
  for (const Value sibling : siblings) {
    const Bias bias = find_bias(sibling, readers);
    biased |= static_cast<bool>(bias.sum);
    biases.push_back(graph.map(DType::F32, {sibling.dim(axis)}, [&](const Index& i) {
      return substitute(bias.term, join(Index(axis, Expr(0)), i), {});
    }));
    const Value sum = bias.sum ? bias.sum : sibling;
    parts.emplace_back(sum, graph.preserve(sum));
  }
  // Left to the readers, such as attention, the biases would be added many times over.
  if (biased) {
    merged = elementwise(merged.dtype(), {merged, place(concat(biases, 0), Placement::Stored)},
                         [](const std::vector<Expr>& terms) { return terms[0] + terms[1]; });
  }
  Dim start = 0;
  for (size_t i = 0; i < siblings.size(); ++i) {
    graph.replace(parts[i].first, slice(merged, axis, start, siblings[i].dim(axis)));
    start = start + siblings[i].dim(axis);
  }
  return parts;
}

}  // namespace fuselage
