// A mask is surveyed as data, so it does not matter how the model made it. Layers share the survey.
#include <algorithm>

#include "graph/math.h"
#include "passes/chains.h"
#include "passes/passes.h"
#include "primitives/attention.h"
#include "primitives/mask_survey.h"

namespace fuselage {
namespace {

constexpr int64_t kFewestKeys = 256;
constexpr int64_t kMostHeads = 128;
constexpr uint64_t kBatchBit = 1;
constexpr uint64_t kQueryAndKeyBits = 6;

// The terms that are added to a score last, and what is left without them.
class BiasFinder {
 public:
  explicit BiasFinder(float hiding) : hiding_(hiding) {}

  // `factor` is what the score is multiplied by afterwards.
  Expr without_bias(const Expr& score, float factor = 1) {
    const std::vector<Expr>& args = score->args;
    if (is_rounding(score)) return with_args(score, {without_bias(args[0], factor)});
    if (score->op == Op::Mul || is_quotient(score)) {
      const auto scale = static_cast<float>(args[1].as_real().value_or(0));
      const float total = score->op == Op::Mul ? factor * scale : factor / scale;
      if (total > 0 && total <= 1) return with_args(score, {without_bias(args[0], total), args[1]});
    }
    if (score->op != Op::Add && score->op != Op::Select) return score;
    for (const size_t side : {0, 1}) {
      if (score->op == Op::Add && !uses_arg(args[side])) {
        bias = bias + args[side] * factor;
        return without_bias(args[1 - side], factor);
      }
      if (score->op == Op::Select && !uses_arg(args[0]) && hides(args[1 + side], factor)) {
        bias = bias + select(side == 0 ? args[0] : !args[0], args[1 + side] * factor, 0.0F);
        return without_bias(args[2 - side], factor);
      }
    }
    // Models clamp a masked score to keep it finite. A later bias might undo what that hides.
    if (score->op == Op::Select && bias.as_real() && args[2]->op == Op::Max) {
      const std::vector<Expr>& clamped = args[2]->args;
      if (hides(clamped[1], factor) && score.same_as(maximum(clamped[0], clamped[1])))
        return maximum(without_bias(clamped[0], factor), clamped[1]);
    }
    return score;
  }

  Expr bias = -0.0F;

 private:
  bool hides(const Expr& value, float factor) const {
    return value.as_real().value_or(0) * factor <= hiding_;
  }

  float hiding_;
};

// How many neighbours in the batch visibly have one bias.
Dim sharers(const Expr& bias, const Attention& a) {
  if ((bias->vars & kBatchBit) == 0) return a.batch;
  for (int64_t heads = kMostHeads; heads > 1; --heads) {
    if (!a.batch.surely_multiple_of(heads)) continue;
    const Index i = coordinates({heads, a.queries, a.keys, a.batch / heads});
    if ((substitute(bias, {i[3] * heads + i[0], i[1], i[2]})->vars & kBatchBit) == 0) return heads;
  }
  return 1;
}

// Whether a term depends on the query and the key but not on the head, as a causal mask does beside
// a bias of relative positions.
bool has_shared_mask(const Expr& bias, const Attention& a) {
  if (is_rounding(bias) || bias->op == Op::Add)
    return std::ranges::any_of(bias->args,
                               [&](const Expr& term) { return has_shared_mask(term, a); });
  return (bias->vars & kQueryAndKeyBits) == kQueryAndKeyBits && !sharers(bias, a).is(1);
}

void survey_mask(Value node) {
  Attention a = attention_of(*node.node());
  if (a.keys.is_constant() && a.keys < kFewestKeys) return;
  const float hiding = hiding_bias(node.dtype());
  BiasFinder finder(hiding);
  const Expr clear = finder.without_bias(node->operands[kScore].body);
  const Expr& bias = finder.bias;
  const Expr plain_bias = with_maps_opened(bias);
  if ((clear->vars & kQueryAndKeyBits) != 0 ||
      (plain_bias->vars & kQueryAndKeyBits) != kQueryAndKeyBits)
    return;

  Graph& graph = node.graph();
  graph.set_origin(node->origin);
  const Dim heads = sharers(plain_bias, a);
  const Dim masks = a.batch / heads;
  const Value survey = graph.apply(
      std::make_shared<MaskSurvey>(hiding), DType::I32,
      {masks, ceil_div(a.queries, kSurveyedQueries), static_cast<int>(kSurveyFields)},
      {Operand({masks, a.queries, a.keys},
               [&](const Index& i) { return substitute(bias, {i[0] * heads, i[1], i[2]}); })});
  // Reading a mask twice in every run for one head pays only if it is likely to hide much.
  if (heads.is(1) && !survey->constant && !has_shared_mask(plain_bias, a)) return;
  a.survey = [&](const Expr& batch, const Expr& tile, const Expr& field) {
    return survey.at({masks.is(1) ? 0 : batch / heads, tile, field});
  };
  a.clear_score = [&](const Expr& product, const Index& at) {
    return substitute(clear, at, {product});
  };
  const Value surveyed = attend(graph, node.dtype(), a);
  graph.replace(node, node->unfused != nullptr ? graph.with_fallback(surveyed, Value(node->unfused))
                                               : surveyed);
}

}  // namespace

void survey_masks(Graph& graph, std::span<const Value> outputs) {
  for (const Value value : graph.live_nodes(outputs)) {
    if (as<SoftmaxAttention>(*value.node()) != nullptr) survey_mask(value);
  }
}

}  // namespace fuselage
