#include "onnx/ops/expert_routers.h"

#include "onnx/ops/expert_weights.h"
#include "primitives/product.h"
#include "primitives/rows.h"
#include "primitives/sort.h"

namespace fuselage::onnx {
namespace {

constexpr size_t kRouterWeights = 14;
constexpr float kMixerJitter = 0.01F;

// Elements of each row of `all`, at the positions in the same row of `chosen`.
Value chosen_from(Value all, Value chosen) {
  return all.graph().map(DType::F32, chosen.shape(), [&](const Index& i) {
    return all.at(join(part(i, 0, -1), {chosen.at(i)}));
  });
}

// Whether each of `count` positions is in its row of `chosen`.
Value is_chosen(Value chosen, const Dim& count) {
  return reduce(
      chosen.graph(), Reducer::Max, DType::I32, {chosen.dim(0), count}, {chosen.dim(1)},
      [&](const Index& i, const Index& r) { return equal(chosen.at({i[0], r[0]}), i[1]); });
}

// Each choice has a softmax of its own, over the experts still free whose logits are close to its.
Value sparse_mixer_shares(Value logits, Value chosen) {
  require(chosen.dim(1) == 2, "the sparse mixer chooses 2 experts, not {}", chosen.dim(1).hint());
  const Value best = chosen_from(logits, chosen);
  const auto term = [&](const Index& i, const Index& r) {
    const Expr logit = logits.at({i[0], r[0]});
    const Expr far = best.at(i) - logit > max(abs(logit), best.at(i)) * (2 * kMixerJitter);
    const Expr taken = (i[1] > 0) & equal(chosen.at({i[0], 0}), r[0]);
    return select(far | taken, 0.0F, exp(logit - best.at(i)));
  };
  return elementwise(
      DType::F32,
      {reduce(logits.graph(), Reducer::Sum, DType::F32, chosen.shape(), {logits.dim(1)}, term)},
      [](const auto& sum) { return 1.0F / sum[0]; });
}

// Among equal logits, the CPU provider prefers the later expert.
Value best_experts(Value logits, int64_t choices) {
  const Dim last = logits.dim(1) - 1;
  const Value from_end = argsort(slice(logits, 1, last, logits.dim(1), -1), choices, true);
  return logits.graph().map(DType::I32, from_end.shape(),
                            [&](const Index& i) { return Expr(last) - from_end.at(i); });
}

Value as_f32(Value x) {
  return elementwise(DType::F32, {x}, [](const auto& v) { return v[0]; });
}

// On the CPU provider these experts' shares add up to 1, whatever the attribute says.
bool always_normalizes(const Node& node) {
  return node.op == "QMoE" && node.text("quant_type", "int") == "int" &&
         expert_bits(node, 1) != 3 && expert_bits(node, 2) != 3;
}

Value shares_of(Lowering& c, Value logits, Value chosen) {
  if (c.node.flag("use_sparse_mixer")) return sparse_mixer_shares(logits, chosen);
  const bool normalizes = c.node.flag("normalize_routing_weights");
  if (!c.has_input(kRouterWeights)) {
    return normalizes || always_normalizes(c.node) ? softmax(chosen_from(logits, chosen))
                                                   : chosen_from(softmax(as_f32(logits)), chosen);
  }
  require_shape(c.input(kRouterWeights), logits.shape(), "router_weights");
  const Value given = chosen_from(c.input(kRouterWeights), chosen);
  if (!normalizes) return given;
  return elementwise(DType::F32, {given, reduce_axes(Reducer::Sum, given, {1})},
                     [](const auto& v) { return select(equal(v[1], 0.0F), 0.0F, v[0] / v[1]); });
}

// `scores`, but minus infinity outside the groups whose best experts add up to the most.
Value within_best_groups(const Node& node, Value scores) {
  const int64_t groups = node.integer("n_group", 1);
  const int64_t kept = node.integer("topk_group", 1);
  const int64_t summed = node.integer("group_topk", 2);
  require(groups > 0 && scores.dim(1) % groups == 0 && kept > 0 && kept <= groups && summed > 0,
          "cannot choose {} of {} groups among {} experts", kept, groups, scores.dim(1).hint());
  const Dim size = scores.dim(1) / groups;
  const int64_t choices = node.integer("top_k");
  require(choices > 0 && choices <= size * kept, "cannot choose {} of {} experts", choices,
          (size * kept).hint());
  if (kept == groups) return scores;
  const Value grouped = reshape(scores, {scores.dim(0), groups, size});
  const Value leaders = chosen_from(grouped, argsort(grouped, min(size, summed), true));
  const Value sums = reshape(reduce_axes(Reducer::Sum, leaders, {2}), {scores.dim(0), groups});
  const Value open = is_chosen(argsort(sums, kept, true), groups);
  return scores.graph().map(DType::F32, scores.shape(), [&](const Index& i) {
    return select(open.at({i[0], i[1] / size}) > 0, scores.at(i), -kInfinity);
  });
}

void group_router(Lowering& c) {
  Value logits = c.input(0);
  logits = reshape(logits, {product(part(logits.shape(), 0, -1)), logits.dim(-1)});
  if (c.has_input(2)) {
    require_shape(c.input(2), {c.input(2).dim(0), logits.dim(1)}, "projection_weight");
    logits = matmul(logits, transpose(c.input(2), {1, 0}), DType::F32);
  }
  require_shape(c.input(1), {logits.dim(1)}, "expert_bias");
  const Value weights =
      elementwise(DType::F32, {logits}, [](const auto& v) { return sigmoid(v[0]); });
  const Value scores =
      elementwise(DType::F32, {weights, c.input(1)}, [](const auto& v) { return v[0] + v[1]; });
  c.set(1, scores);
  c.set(2, weights);
  if (!c.node.has_output(0)) return;
  const Value chosen = argsort(within_best_groups(c.node, scores), c.node.integer("top_k"), true);
  const float elsewhere = c.node.real("router_sentinel", -1e4F);
  c.set(0, elementwise(
               c.input(0).dtype(), {is_chosen(chosen, logits.dim(1)), weights},
               [&](const auto& v) { return select(v[0] > 0, log(max(v[1], 1e-20F)), elsewhere); }));
}

}  // namespace

Routing route_tokens(Lowering& c, const Dim& tokens) {
  const Value logits = c.input(1);
  const int64_t choices = c.node.integer("k", 1);
  require_shape(logits, {tokens, logits.dim(-1)}, "router_probs");
  require(choices > 0 && choices <= logits.dim(1), "cannot choose {} of {} experts", choices,
          logits.dim(1).hint());
  const Value chosen = c.node.flag("use_sparse_mixer") ? argsort(logits, choices, true)
                                                       : best_experts(logits, choices);
  return {chosen, shares_of(c, logits, chosen)};
}

void add_expert_routers(OperatorTable& t) {
  t.add("MoEGroupRouter", group_router, kMicrosoft)
      .ports(3, 3)
      .reads("group_topk n_group router_sentinel top_k topk_group");
}

}  // namespace fuselage::onnx
