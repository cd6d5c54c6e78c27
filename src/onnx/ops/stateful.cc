// The layers of hybrid language models that carry a fixed state from call to call.
#include <cmath>

#include "onnx/ops/heads.h"
#include "primitives/linear_attention.h"
#include "primitives/reduce.h"

namespace fuselage::onnx {
namespace {

constexpr int64_t kMaxStateDepth = 512;
constexpr int64_t kMaxUnrolledTaps = 64;

void linear_attention(Lowering& c) {
  const int64_t query_heads = c.node.integer("q_num_heads");
  const int64_t heads = c.node.integer("kv_num_heads");
  const Value query = split_heads(c.input(0), query_heads, "the query");
  const Value value = split_heads(c.input(2), heads, "the value");
  const Dim batch = query.dim(0);
  const Dim tokens = query.dim(2);
  const int64_t depth = query.dim(3).pin();
  require(depth > 0 && depth <= kMaxStateDepth, "the head size must be from 1 to {}",
          kMaxStateDepth);
  const int64_t key_heads = c.input(1).dim(-1).pin() / depth;
  const Value key = split_heads(c.input(1), key_heads, "the key");
  require(heads % key_heads == 0 && (heads % query_heads == 0 || query_heads % heads == 0),
          "the numbers of heads must divide one another");
  require_shape(key, {batch, key_heads, tokens, depth}, "the key");
  require_shape(value, {batch, heads, tokens, value.dim(3)}, "the value");
  const Shape state = {batch, heads, depth, value.dim(3)};
  if (c.has_input(3)) require_shape(c.input(3), state, "past_state");

  const std::string rule = c.node.text("update_rule", "gated_delta");
  const bool gated = rule == "gated" || rule == "gated_delta";
  const bool delta = rule == "delta" || rule == "gated_delta";
  const Value decay = gated ? split_heads(c.input(4), heads, "the decay") : Value();
  if (gated) require_broadcast(decay, {batch, heads, tokens, depth}, "the decay");
  if (delta) require_broadcast(c.input(5), {batch, tokens, heads}, "beta");

  const int64_t queries = std::max<int64_t>(query_heads / heads, 1);
  float scale = c.node.real("scale", 0.0F);
  if (scale == 0) scale = 1 / std::sqrt(static_cast<float>(depth));
  const auto per_head = [&](Value x, const Expr& absent) {
    return [=](const Expr& g, const Expr& row, const Expr& column) {
      return x ? x.broadcast_at({g / heads, g % heads / (heads / x.dim(1)), row, column}) : absent;
    };
  };
  const auto scaled_query = [&](const Expr& g, const Expr& row, const Expr& k) {
    const Expr head =
        g % heads / std::max<int64_t>(heads / query_heads, 1) * queries + row % queries;
    return query.at({g / heads, head, row / queries, k}) * scale;
  };
  const Value fade =
      gated ? elementwise(DType::F32, {decay}, [](const auto& x) { return exp(x[0]); }) : Value();
  const auto rate = [&](const Expr& g, const Expr& token, const Expr&) {
    return delta ? c.input(5).broadcast_at({g / heads, token, g % heads}) : Expr(1.0F);
  };
  const Value all = attend_linearly(
      c.graph, {batch * heads, tokens, queries, depth, value.dim(3), delta,
                per_head(c.has_input(3) ? c.input(3) : Value(), 0.0F), scaled_query,
                per_head(key, 0.0F), per_head(fade, 1.0F), per_head(value, 0.0F), rate});
  const Shape results = {batch, heads, tokens, queries * value.dim(3)};
  c.set(0, join_heads(reshape(slice(all, 1, depth, tokens * queries), results)));
  c.set(1, reshape(slice(all, 1, 0, depth), state));
}

void causal_conv_with_state(Lowering& c) {
  const Value input = c.input(0);
  const Value weights = c.input(1);
  const bool channels_last = c.node.flag("channels_last");
  // Everything below is [batch, channels, positions].
  const auto channels_first = [&](Value x) {
    require(channels_last ? x.rank() >= 3 : x.rank() == 3, "an input has shape {}",
            text_of(x.shape()));
    if (!channels_last) return x;
    return transpose(reshape(x, {x.dim(0), x.dim(1), product(part(x.shape(), 2))}), {0, 2, 1});
  };
  const auto as_given = [&](Value x) {
    if (!channels_last) return x;
    return reshape(transpose(x, {0, 2, 1}), join({x.dim(0), x.dim(2)}, part(input.shape(), 2)));
  };
  const Value x = channels_first(input);
  const int64_t taps = weights.dim(-1).pin();
  const int64_t dilation = c.node.integer("dilation", 1);
  require(taps > 0 && dilation > 0, "the kernel must have a tap, and a positive dilation");
  require_shape(weights, {x.dim(1), 1, taps}, "the weight");
  if (c.has_input(2)) require_shape(c.input(2), {x.dim(1)}, "the bias");
  const Shape state = {x.dim(0), x.dim(1), Dim(taps - 1) * dilation};
  const Value past =
      c.has_input(3) ? channels_first(c.input(3)) : fill(c.graph, x.dtype(), state, 0);
  require_shape(past, state, "past_state");
  const std::string activation = c.node.text("activation", "none");

  const Value all = concat({past, x}, 2);
  const auto term = [&](const Index& i, const Index& tap) {
    return all.at({i[0], i[1], i[2] + tap[0] * dilation}) * weights.at({i[1], 0, tap[0]});
  };
  const Value sums = taps > kMaxUnrolledTaps
                         ? reduce(c.graph, Reducer::Sum, DType::F32, x.shape(), {taps}, term)
                         : Value();
  c.set(0, as_given(c.graph.map(x.dtype(), x.shape(), [&](const Index& i) {
          Expr sum = c.has_input(2) ? c.input(2).at({i[1]}) : Expr(0.0F);
          if (sums) sum = sum + sums.at(i);
          for (int64_t tap = 0; tap < taps && !sums; ++tap) sum = sum + term(i, {tap});
          return activation == "none" ? sum : sum * sigmoid(sum);
        })));
  c.set(1, as_given(slice(all, 2, x.dim(2), state[2])));
}

Reason decline_deep_heads(const Node& node) {
  const int64_t heads = std::max<int64_t>(node.integer("q_num_heads", 1), 1);
  if (node.inputs.empty() || node.inputs[0].last_size / heads <= kMaxStateDepth) return {};
  return fmt::format("its heads have more than {} elements", kMaxStateDepth);
}

}  // namespace

void add_stateful(OperatorTable& t) {
  for (const std::string_view domain : {std::string_view(), kMicrosoft}) {
    const int version = domain.empty() ? 27 : 1;
    t.add("CausalConvWithState", causal_conv_with_state, domain)
        .opsets(version, version)
        .ports(4, 2)
        .reads("activation=none|silu|swish channels_last? dilation")
        .ignores(
            "input_channel_offset=0 input_channels=0 ndim=1 state_channels_last=-1 "
            "state_length=0 state_update_capacity=0 state_window=0");
    t.add("LinearAttention", linear_attention, domain)
        .opsets(version, version)
        .ports(6, 2)
        .reads("kv_num_heads q_num_heads scale update_rule=linear|gated|delta|gated_delta")
        .ignores("chunk_size state_window=0")
        .decline = decline_deep_heads;
  }
}

}  // namespace fuselage::onnx
