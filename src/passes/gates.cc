#include <algorithm>

#include "graph/views.h"
#include "passes/passes.h"
#include "primitives/quantized.h"

namespace fuselage {
namespace {

constexpr int kMaxGateLength = 16;  // maps between two products and what they make together

bool share_their_input(const Node& a, const Node& b) {
  const auto same = [&](int operand) {
    return a.operands[operand].body.same_as(b.operands[operand].body);
  };
  return a.primitive->describe() == b.primitive->describe() && same(kInput) && same(kGain) &&
         same(kFactor);
}

// `x` as one product with two matrices, or null.
Value as_gated_product(Value x) {
  const Index at = coordinates(x.shape());
  std::vector<const Node*> products;
  int maps = 0;
  bool matches = true;
  std::function<Expr(const Expr&)> open = [&](const Expr& load) {
    if (load->op != Op::Load || !matches) return load;
    const Node& node = *load->node;
    if (node.kind == Node::Kind::Map && ++maps <= kMaxGateLength)
      return rewrite(inline_load(load), open);
    matches = as<QuantizedProduct>(node) != nullptr && matrix_count(node) == 1 &&
              node.dtype == x.dtype() && node.shape == x.shape() &&
              load.same_as(Value(&node).at(at));
    if (std::ranges::count(products, &node) == 0) products.push_back(&node);
    return Expr::arg(static_cast<int>(&node != products[0]), Type::F32);
  };
  const Expr result = rewrite(x.at(at), open);
  if (!matches || products.size() != 2 || result->vars != 0 ||
      !share_their_input(*products[0], *products[1]))
    return {};
  std::vector<Operand> operands = join(products[0]->operands, part(products[1]->operands, kWords));
  operands[kResult].body = result;
  Graph& graph = x.graph();
  return graph.with_fallback(
      graph.apply(products[0]->primitive, x.dtype(), x.shape(), std::move(operands)), x);
}

}  // namespace

void join_gates(Graph& graph, std::span<const Value> outputs) {
  for (const Value reader : graph.live_nodes(outputs)) {
    const auto* format = as<QuantizedProduct>(*reader.node());
    if (format == nullptr || format->normalizes) continue;
    graph.set_origin(reader->origin);
    if (const Value gated = as_gated_product(graph.map(reader.dtype(), reader->operands[kInput])))
      graph.replace(reader, multiply_quantized(gated, matrix_of(*reader.node())));
  }
}

}  // namespace fuselage
