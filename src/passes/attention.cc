#include "primitives/attention.h"

#include "graph/math.h"
#include "graph/views.h"
#include "passes/chains.h"
#include "passes/passes.h"
#include "primitives/rows.h"

namespace fuselage {
namespace {

constexpr double kLeastMovedFactor = 0.25;  // with less, queries in f16 might underflow

// Keys are read by every block of queries, so a factor that shrinks them costs less on the queries.
std::pair<Operand, float> without_factor(Operand keys) {
  const Expr& load = keys.body;
  if (load->op != Op::Load || load->node->kind != Node::Kind::Map) return {keys, 1};
  const Expr scaled = inline_load(load);
  if (scaled->op != Op::Mul || scaled->args[0]->op != Op::Load) return {keys, 1};
  const double factor = scaled->args[1].as_real().value_or(0);
  if (!(factor >= kLeastMovedFactor && factor < 1)) return {keys, 1};
  keys.body = scaled->args[0];
  return {keys, static_cast<float>(factor)};
}

void recognize_product(Value second) {
  const ProductSizes sizes = sizes_of(*second.node());
  const Operand weights = second->operands[0];
  const Operand values = second->operands[1];
  const Node* softmax = find_source(weights.body, as<Softmax>);
  if (softmax == nullptr || softmax->shape != Shape{sizes.batch * sizes.rows, sizes.depth}) return;
  const Node* first = find_source(softmax->operands[0].body, [&](const Node& node) {
    return as<Product>(node) != nullptr && is_float(node.dtype) && node.shape == weights.extents;
  });
  if (first == nullptr) return;

  const Index at = coordinates(weights.extents);
  const Expr position = flatten(at, weights.extents);
  const auto weight = in_terms_of(weights.body, *softmax, position);
  const auto score =
      in_terms_of(softmax->operands[0].at({at[0] * sizes.rows + at[1], at[2]}), *first, position);
  if (!weight || !score) return;
  const Expr plain = Expr::arg(0, Type::F32);
  const Expr unrounded =
      rewrite(*weight, [](const Expr& part) { return is_rounding(part) ? part->args[0] : part; });
  const bool zeroing = unrounded.same_as(select(is_nan(plain), 0.0F, plain));
  if (!zeroing && !unrounded.same_as(plain)) return;

  const std::pair<Operand, float> keys = without_factor(first->operands[1]);
  const Attention attention{
      sizes.batch,
      sizes.rows,
      sizes.depth,
      sizes_of(*first).depth,
      sizes.columns,
      [&](const Expr& g, const Expr& m, const Expr& k) {
        return first->operands[0].at({g, m, k}) * keys.second;
      },
      [&](const Expr& g, const Expr& n, const Expr& k) { return keys.first.at({g, k, n}); },
      [&](const Expr& g, const Expr& k, const Expr& n) { return values.at({g, k, n}); },
      [&](const Expr& product, const Index& i) { return substitute(*score, i, {product}); },
      zeroing ? Zeroing::AnyNaN : Zeroing::Never};
  Graph& graph = second.graph();
  // An f32 first product is there to avoid f16's range, so it must not be rounded.
  if (first->dtype != second.dtype()) return;
  graph.set_origin(softmax->origin);
  graph.replace(second, graph.with_fallback(attend(graph, second.dtype(), attention),
                                            graph.preserve(second)));
}

}  // namespace

void recognize_attention(Graph& graph, std::span<const Value> outputs) {
  for (const Value value : graph.live_nodes(outputs)) {
    if (as<Product>(*value.node()) != nullptr) recognize_product(value);
  }
}

}  // namespace fuselage
