// A mask is surveyed as data, so it does not matter how the model made it. Layers share the survey.
#include "graph/math.h"
#include "passes/passes.h"
#include "primitives/attention.h"
#include "primitives/mask_survey.h"

namespace fuselage {
namespace {

constexpr int64_t kFewestKeys = 256;
constexpr int64_t kMostHeads = 128;
constexpr int kMostOpenedMaps = 32;
constexpr uint64_t kBatchBit = 1;
constexpr uint64_t kQueryAndKeyBits = 6;

// The score without the terms that are added to it last, which go into `bias`.
Expr without_bias(const Expr& score, float hiding, Expr& bias) {
  const std::vector<Expr>& args = score->args;
  if (is_rounding(score)) return with_args(score, {without_bias(args[0], hiding, bias)});
  for (const size_t side : {0, 1}) {
    if (score->op == Op::Add && !uses_arg(args[side])) {
      bias = bias + args[side];
      return without_bias(args[1 - side], hiding, bias);
    }
    if (score->op == Op::Select && !uses_arg(args[0]) &&
        args[1 + side].as_real().value_or(0) <= hiding) {
      bias = bias + select(side == 0 ? args[0] : !args[0], args[1 + side], 0.0F);
      return without_bias(args[2 - side], hiding, bias);
    }
  }
  return score;
}

// Looks through the maps that broadcast a mask.
Expr opened(const Expr& bias) {
  int count = 0;
  std::function<Expr(const Expr&)> open = [&](const Expr& part) {
    const bool is_map = part->op == Op::Load && part->node->kind == Node::Kind::Map &&
                        part->node->placement == Placement::Auto;
    return is_map && ++count <= kMostOpenedMaps ? rewrite(inline_load(part), open) : part;
  };
  return rewrite(bias, open);
}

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

void survey_mask(Value node) {
  Attention a = attention_of(*node.node());
  if (a.keys.is_constant() && a.keys < kFewestKeys) return;
  const float hiding = node.dtype() == DType::F16 ? -65000.0F : -1e30F;
  Expr bias = -0.0F;
  const Expr clear = without_bias(node->operands[kScore].body, hiding, bias);
  const Expr plain_bias = opened(bias);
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
  // Reading a mask twice in every run for one head would cost more than it can save.
  if (heads.is(1) && !survey->constant) return;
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
