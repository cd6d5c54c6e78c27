#include <algorithm>
#include <map>

#include "graph/views.h"
#include "passes/chains.h"
#include "passes/passes.h"
#include "primitives/product.h"

namespace fuselage {
namespace {

// Two products with their own epilogues cost no more dispatches than one and a map after it.
constexpr size_t kMinSiblings = 3;

bool is_projection(const Node& node) {
  if (as<Product>(node) == nullptr || node.constant || !node.shape[0].is(1)) return false;
  const Expr& input = node.operands[0].body;
  const Expr& weight = node.operands[1].body;
  return input->op == Op::Load && input->args.back().is_true() && weight->op == Op::Load &&
         weight->node->kind == Node::Kind::Constant && !weight->symbolic;
}

// For each node that is read, its reader if that is the only one.
using SoleReaders = std::map<const Node*, const Node*>;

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

struct Bias {
  Value sum;          // null if there is none
  Expr term = -0.0F;  // at the product's coordinates
};

bool varies_only_by_column(const Expr& term) {
  constexpr uint64_t kColumn = 4;
  bool constant = !term->symbolic && (term->vars & ~kColumn) == 0 && !uses_arg(term);
  visit(term, [&](const Expr& part) { constant &= part->op != Op::Load || part->node->constant; });
  return constant;
}

// A constant row that is added to the product before anything else reads it.
Bias find_bias(Value product, const SoleReaders& readers) {
  const Expr position = flatten(coordinates(product.shape()), product.shape());
  const Expr element = Expr::arg(0, Type::F32);
  for (const Node* node = readers.at(product.node());
       node != nullptr && node->kind == Node::Kind::Map && node->placement == Placement::Auto &&
       is_float(node->dtype) && node->dtype == product.dtype() &&
       Value(node).size().hash() == product.size().hash();
       node = readers.at(node)) {
    const std::optional<Expr> body =
        in_terms_of(Value(node).at_flat(position), *product.node(), position);
    if (!body) break;
    if (body->same_as(element)) continue;
    if ((*body)->op != Op::Add) break;
    const std::vector<Expr>& terms = (*body)->args;
    for (const size_t side : {0, 1}) {
      if (terms[side].same_as(element) && varies_only_by_column(terms[1 - side]))
        return {Value(node), terms[1 - side]};
    }
    break;
  }
  return {};
}

void merge(Graph& graph, const std::vector<Value>& siblings, const SoleReaders& readers) {
  const Value first = siblings[0];
  const Operand input = first->operands[0];
  graph.set_origin(first->origin);
  std::vector<Value> weights;
  std::vector<Value> biases;
  std::vector<Value> sums;
  for (const Value sibling : siblings) {
    const Bias bias = find_bias(sibling, readers);
    biases.push_back(graph.map(DType::F32, {sibling.dim(2)}, [&](const Index& i) {
      return substitute(bias.term, {0, 0, i[0]}, {});
    }));
    sums.push_back(bias.sum ? bias.sum : sibling);
    const Operand& weight = sibling->operands[1];
    weights.push_back(graph.map(weight.body->node->dtype, weight.extents,
                                [&](const Index& i) { return weight.at(i); }));
  }
  const Value joined = place(concat(weights, 2), Placement::Stored);
  ProductSizes sizes = sizes_of(*first.node());
  sizes.columns = joined.dim(2);
  Value result = multiply(
      graph, first.dtype(), sizes,
      [&](const Expr& g, const Expr& m, const Expr& k) { return input.at({g, m, k}); },
      [&](const Expr& g, const Expr& k, const Expr& n) { return joined.at({g, k, n}); },
      as<Product>(*first.node())->terms);
  const auto merged = std::make_shared<MergedProduct>(as<Product>(*first.node())->terms);
  std::vector<Value> apart;
  for (size_t i = 0; i < siblings.size(); ++i) {
    apart.push_back(graph.preserve(siblings[i]));
    merged->parts.emplace_back(sums[i], graph.preserve(sums[i]));
  }
  graph.assign(graph.with_fallback(result, concat(apart, 2)), merged);
  // Left to the readers, such as attention, the biases would be added many times over.
  if (!std::ranges::equal(sums, siblings, {}, &Value::node, &Value::node)) {
    result = elementwise(result.dtype(), {result, place(concat(biases, 0), Placement::Stored)},
                         [](const std::vector<Expr>& terms) { return terms[0] + terms[1]; });
  }
  Dim start = 0;
  for (size_t i = 0; i < siblings.size(); ++i) {
    graph.replace(sums[i], slice(result, 2, start, siblings[i].dim(2)));
    start = start + siblings[i].dim(2);
  }
}

}  // namespace

void merge_projections(Graph& graph, std::span<const Value> outputs) {
  std::map<Hash, std::vector<Value>> families;
  for (const Value value : graph.live_nodes(outputs)) {
    if (!is_projection(*value.node())) continue;
    const ProductSizes sizes = sizes_of(*value.node());
    Hash key = value->operands[0].body->hash;
    key.add(sizes.rows.hash()).add(sizes.depth.hash()).add(value->primitive->describe());
    key.add(name_of(value.dtype())).add(name_of(value->operands[1].body->node->dtype));
    families[key].push_back(value);
  }
  std::erase_if(families, [](const auto& family) { return family.second.size() < kMinSiblings; });
  if (families.empty()) return;
  const SoleReaders readers = find_sole_readers(graph, outputs);
  for (const auto& [key, siblings] : families) merge(graph, siblings, readers);
}

}  // namespace fuselage
