#include "onnx/ops/heads.h"

#include <cmath>

#include "primitives/rows.h"

namespace fuselage::onnx {
namespace {

Attention flat_form(const HeadAttention& h, size_t step_count) {
  require(h.query.rank() == 4 && h.key.rank() == 4 && h.value.rank() == 4,
          "the query, key and value must each have a batch, heads, a sequence and a depth");
  const Dim heads = h.query.dim(1);
  const Dim key_heads = h.key.dim(1);
  require(key_heads > 0 && heads % key_heads == 0,
          "{} query heads cannot share {} key heads evenly", heads.hint(), key_heads.hint());
  require_shape(h.key, {h.query.dim(0), key_heads, h.key.dim(2), h.query.dim(3)}, "the key");
  require_shape(h.value, {h.query.dim(0), key_heads, h.key.dim(2), h.value.dim(3)}, "the value");
  const auto element = [heads](Value x) {
    return [heads, x](const Expr& g, const Expr& row, const Expr& column) {
      return x.at({g / heads, g % heads / (heads / x.dim(1)), row, column});
    };
  };
  const Dim depth = h.query.dim(3).pin();
  const float scale = h.scale.value_or(1 / std::sqrt(static_cast<float>(depth.hint())));
  const auto score = [&h, heads, scale, step_count](const Expr& product, const Index& i) {
    Expr result = product * scale;
    for (size_t step = 0; step < step_count; ++step)
      result = h.steps[step](result, {i[0] / heads, i[0] % heads, i[1], i[2]});
    return result;
  };
  Attention a{h.query.dim(0) * heads,
              h.query.dim(2),
              h.key.dim(2),
              depth,
              h.value.dim(3).pin(),
              element(h.query),
              element(h.key),
              element(h.value),
              score,
              h.zero_if_all_masked ? Zeroing::AllMasked : Zeroing::Never};
  if (h.visible)
    a.visible = [&h, heads](const Expr& g, const Expr& query) {
      return h.visible(g / heads, query);
    };
  if (h.sink) a.sink = [&h, heads](const Expr& g) { return h.sink(g % heads); };
  return a;
}

}  // namespace

Value split_heads(Value x, int64_t heads, std::string_view what) {
  require(x.rank() == 3 && heads > 0 && x.dim(2) % heads == 0,
          "{} of shape {} cannot be split into {} heads", what, text_of(x.shape()), heads);
  return transpose(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), {0, 2, 1, 3});
}

Value join_heads(Value x) {
  return reshape(transpose(x, {0, 2, 1, 3}), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Value rotate(Value x, const Dim& width, bool interleaved, const Angle& angle) {
  require(width > 0 && width % 2 == 0 && width <= x.dim(3),
          "cannot rotate {} elements of a head of {}", width.hint(), x.dim(3).hint());
  const Dim half = width / 2;
  return x.graph().map(x.dtype(), x.shape(), [&](const Index& i) {
    const Index row = part(i, 0, 3);
    const Expr d = i[3] % width;  // keeps the reads in range past the rotated part
    const Expr pair = interleaved ? d / 2 : d % half;
    const Expr side = interleaved ? d % 2 : d / half;
    const Expr other =
        x.at(join(row, {interleaved ? pair * 2 + 1 - side : pair + (1 - side) * half}));
    const auto [cosine, sine] = angle(join(row, {pair}));
    const Expr turned = x.at(i) * cosine + select(side < 1, -other, other) * sine;
    return select(i[3] < width, turned, x.at(i));
  });
}

Value rotate_by_position(Value x, const Dim& width, bool interleaved, Value cosines, Value sines,
                         const Body& position) {
  require(cosines.rank() == 2 && cosines.dim(0) > 0 && cosines.dim(1) >= width / 2,
          "a cosine cache of shape {} cannot rotate {} elements", text_of(cosines.shape()),
          width.hint());
  require_shape(sines, cosines.shape(), "the sine cache");
  return rotate(x, width, interleaved, [&](const Index& i) {
    const Expr wanted = position(i);
    const Expr row = check(clamp(cast(Type::Index, wanted), 0, cosines.dim(0) - 1),
                           (wanted >= 0) & (wanted < cosines.dim(0)), x.graph().origin());
    return std::pair(cosines.at({row, i[3]}), sines.at({row, i[3]}));
  });
}

Shape HeadAttention::score_shape() const {
  return {query.dim(0), query.dim(1), query.dim(2), key.dim(2)};
}

void HeadAttention::add_bias(Value bias) {
  require_broadcast(bias, score_shape(), "the attention bias");
  steps.emplace_back([bias](const Expr& x, const Index& i) { return x + bias.broadcast_at(i); });
}

void HeadAttention::add_softcap(float cap) {
  steps.emplace_back(
      [cap](const Expr& x, const Index&) { return cap > 0 ? tanh(x * (1 / cap)) * cap : x; });
}

void HeadAttention::add_sinks(Value sinks) {
  require_shape(sinks, {query.dim(1)}, "head_sink");
  sink = [sinks](const Expr& head) { return sinks.at({head}); };
}

Value HeadAttention::result() const {
  const Attention a = flat_form(*this, steps.size());
  return reshape(attend(query.graph(), query.dtype(), a),
                 {query.dim(0), query.dim(1), a.queries, a.value_depth});
}

Value HeadAttention::scores(size_t step_count, bool hide_invisible) const {
  Attention a = flat_form(*this, step_count);
  if (!hide_invisible) a.visible = nullptr;
  return reshape(attention_scores(query.graph(), query.dtype(), a), score_shape());
}

Value HeadAttention::weights() const {
  return reshape(attention_weights(query.graph(), query.dtype(), flat_form(*this, steps.size())),
                 score_shape());
}

std::optional<float> microsoft_scale(const Node& node) {
  const float scale = node.real("scale", 0.0F);
  return scale != 0 ? std::optional(scale) : std::nullopt;
}

HeadAttention grouped_heads(const Node& node, Value query, Value key, Value value) {
  const int64_t heads = node.integer("num_heads");
  const int64_t key_heads = node.integer("kv_num_heads");
  require(heads > 0 && key_heads > 0, "the numbers of heads must be positive");
  require(query && !key == !value, "it needs a query, and a key and a value together or neither");
  if (key) {
    return {split_heads(query, heads, "the query"), split_heads(key, key_heads, "the key"),
            split_heads(value, key_heads, "the value")};
  }
  const Value all = split_heads(query, heads + 2 * key_heads, "the packed QKV");
  return {slice(all, 1, 0, heads), slice(all, 1, heads, key_heads),
          slice(all, 1, heads + key_heads, key_heads)};
}

void normalize_heads(const Node& node, HeadAttention& attention, Value query_gain, Value key_gain) {
  const auto normalize = [&](Value x, Value gain, float epsilon) {
    require_shape(gain, {x.dim(3)}, "a norm's weight");
    const Value normal = rms_norm(x, -1, epsilon);
    return elementwise(x.dtype(), {normal, gain}, [](const auto& v) { return v[0] * v[1]; });
  };
  const float shared = node.real("qk_norm_epsilon", 1e-6F);
  attention.query = normalize(attention.query, query_gain, node.real("q_norm_epsilon", shared));
  attention.key = normalize(attention.key, key_gain, node.real("k_norm_epsilon", shared));
}

}  // namespace fuselage::onnx
