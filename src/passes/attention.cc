#include "primitives/attention.h"

#include <algorithm>
#include <cmath>

#include "graph/math.h"
#include "graph/views.h"
#include "passes/chains.h"
#include "passes/passes.h"
#include "primitives/mask_survey.h"
#include "primitives/rows.h"

namespace fuselage {
namespace {

constexpr double kLeastMovedFactor = 0.25;  // with less, queries in f16 might underflow
constexpr double kLargestScale = 1000;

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

// A product's operands, or those of its transpose.
struct Factors {
  Operand left;
  Operand right;
};

Operand transposed(const Operand& matrices) {
  const Shape& extents = matrices.extents;
  return {{extents[0], extents[2], extents[1]},
          [&](const Index& i) { return matrices.at({i[0], i[2], i[1]}); }};
}

Factors factors_of(const Node& product, bool transpose) {
  const std::vector<Operand>& operands = product.operands;
  return transpose ? Factors{transposed(operands[1]), transposed(operands[0])}
                   : Factors{operands[0], operands[1]};
}

struct Scores {
  const Node* product;
  Factors factors;  // the queries and the keys
  Expr formula;     // Arg 0 is the product
};

// `body` runs over [batch, queries, keys]. The product may be of the keys with the queries.
std::optional<Scores> match_scores(const Expr& body, const Shape& extents) {
  const Index at = coordinates(extents);
  const Shape turned = {extents[0], extents[2], extents[1]};
  for (const bool transpose : {false, true}) {
    const Node* first = find_source(body, [&](const Node& node) {
      if (as<Product>(node) == nullptr || !is_float(node.dtype)) return false;
      // Comparing the queries' count with the keys' would record a guard.
      const bool is_turned = std::ranges::equal(node.shape, turned, {}, &Dim::hash, &Dim::hash);
      if (transpose) return is_turned;
      return is_turned ? extents[1].hash() == extents[2].hash() : node.shape == extents;
    });
    if (first == nullptr) continue;
    const Expr position =
        transpose ? flatten(Index{at[0], at[2], at[1]}, turned) : flatten(at, extents);
    if (const auto formula = in_terms_of(body, *first, position))
      return Scores{first, factors_of(*first, transpose), *formula};
  }
  return {};
}

// Whether a score is made of products and moderate numbers alone, and so has no mask in it.
bool is_unmasked(const Expr& score) {
  bool unmasked = true;
  visit(with_maps_opened(score), [&](const Expr& part) {
    unmasked &= part->op == Op::Load ? as<Product>(*part->node) != nullptr
                                     : std::abs(part.as_real().value_or(0)) < kLargestScale;
  });
  return unmasked;
}

// Takes over what the model does to the weights after the softmax, if attention can. It may change
// the `score`.
std::optional<Zeroing> match_zeroing(const Expr& weight, Expr& score, DType dtype) {
  const Expr plain = Expr::arg(0, Type::F32);
  if (weight.same_as(plain)) return Zeroing::Never;
  if (weight.same_as(select(is_nan(plain), 0.0F, plain))) return Zeroing::AnyNaN;
  // Masking the weights as the scores were masked matters only to a query that sees no key.
  const Expr masked = is_rounding(score) ? score->args[0] : score;
  if (masked->op != Op::Select || uses_arg(masked->args[0])) return {};
  for (const size_t side : {1, 2}) {
    std::vector<Expr> args = {masked->args[0], plain, plain};
    args[side] = 0.0F;
    if (!(masked->args[side].as_real().value_or(0) <= hiding_bias(dtype)) ||
        !weight.same_as(with_args(masked, args)) || !is_unmasked(masked->args[3 - side]))
      continue;
    args = masked->args;
    args[side] = -kInfinity;
    score = with_args(masked, args);
    return Zeroing::AllMasked;
  }
  return {};
}

// The result of `second`, or its transpose, if that is an attention.
Value as_attention(Value second, bool transpose) {
  const Factors factors = factors_of(*second.node(), transpose);
  const Operand& weights = factors.left;
  const Node* softmax = find_source(weights.body, as<Softmax>);
  if (softmax == nullptr) return {};
  const Shape& extents = weights.extents;
  // A sink is a last column of the softmax that is cut off.
  const bool has_sink = (softmax->shape[1] - extents[2]).is(1);
  if (softmax->shape != Shape{extents[0] * extents[1], extents[2] + has_sink}) return {};

  const Index at = coordinates(extents);
  const Index place = {at[0] * extents[1] + at[1], at[2]};
  const auto weight = in_terms_of(weights.body, *softmax, flatten(place, softmax->shape));
  std::optional<Scores> scores = match_scores(softmax->operands[0].at(place), extents);
  if (!weight || !scores) return {};
  // A product in f32 is there to avoid f16's range, so it must not be rounded.
  const DType dtype = scores->product->dtype == second.dtype() ? second.dtype() : DType::F32;
  const auto zeroing = match_zeroing(without_roundings(*weight), scores->formula, dtype);
  if (!zeroing) return {};

  const Operand& queries = scores->factors.left;
  const std::pair<Operand, float> keys = without_factor(scores->factors.right);
  Attention attention{
      extents[0],
      extents[1],
      extents[2],
      queries.extents[2],
      factors.right.extents[2],
      [&](const Expr& g, const Expr& m, const Expr& k) {
        return queries.at({g, m, k}) * keys.second;
      },
      [&](const Expr& g, const Expr& n, const Expr& k) { return keys.first.at({g, k, n}); },
      elements_of(factors.right),
      [&](const Expr& product, const Index& i) {
        return substitute(scores->formula, i, {product});
      },
      *zeroing};
  if (has_sink) {
    const Expr sink = with_maps_opened(softmax->operands[0].at({place[0], extents[2]}));
    if (*zeroing != Zeroing::Never || (sink->vars & at[1]->vars) != 0) return {};
    attention.sink = [sink](const Expr& g) { return substitute(sink, {g, 0, 0}); };
  }
  second.graph().set_origin(softmax->origin);
  return attend(second.graph(), dtype, attention);
}

void recognize_product(Value second) {
  Graph& graph = second.graph();
  for (const bool turn : {false, true}) {
    const Value fused = as_attention(second, turn);
    if (!fused) continue;
    const auto turned = [&](Value x) { return turn ? transpose(x, {0, 2, 1}) : x; };
    const Value unfused = graph.map(fused.dtype(), Operand(turned(graph.preserve(second))));
    return graph.replace(second, turned(graph.with_fallback(fused, unfused)));
  }
}

}  // namespace

void recognize_attention(Graph& graph, std::span<const Value> outputs) {
  for (const Value value : graph.live_nodes(outputs)) {
    if (as<Product>(*value.node()) != nullptr) recognize_product(value);
  }
}

}  // namespace fuselage
