// What the attention operators share. Tensors are [batch, heads, sequence, depth].
#pragma once

#include "onnx/lowering.h"
#include "primitives/attention.h"

namespace fuselage::onnx {

// From and to [batch, sequence, heads * depth].
Value split_heads(Value x, int64_t heads, std::string_view what);
Value join_heads(Value x);

// Turns the first `width` elements of each head in pairs. `angle` gives the cosine and the sine at
// [batch, head, sequence, pair].
using Angle = std::function<std::pair<Expr, Expr>(const Index&)>;
Value rotate(Value x, const Dim& width, bool interleaved, const Angle& angle);
// The same, with the angles in a row of each table for every `position` of such a place.
Value rotate_by_position(Value x, const Dim& width, bool interleaved, Value cosines, Value sines,
                         const Body& position);

// Changes a score at [batch, head, query, key].
using ScoreStep = std::function<Expr(const Expr& score, const Index& at)>;

// Keys and values may have fewer heads than the queries.
struct HeadAttention {
  Value query;
  Value key;
  Value value;
  std::optional<float> scale;  // 1 / sqrt(depth) if there is none
  std::vector<ScoreStep> steps;
  std::function<KeyRange(const Expr& batch, const Expr& query)> visible;
  std::function<Expr(const Expr& head)> sink;
  bool zero_if_all_masked = false;

  Shape score_shape() const;
  void add_bias(Value bias);
  void add_softcap(float cap);
  void add_sinks(Value sinks);
  Value result() const;
  // For the operators' optional outputs: scaled products after the first `step_count` steps, and
  // what the softmax makes of them all.
  Value scores(size_t step_count, bool hide_invisible) const;
  Value weights() const;
};

// The attribute of Microsoft's operators, in which 0 stands for none.
std::optional<float> microsoft_scale(const Node& node);
// Split by the node's num_heads and kv_num_heads. Without a key, the query holds all three.
HeadAttention grouped_heads(const Node& node, Value query, Value key, Value value);
// Applies an RMS normalisation to each head of the query and of the key.
inline constexpr std::string_view kHeadNormAttributes =
    "k_norm_epsilon q_norm_epsilon qk_norm_epsilon";
void normalize_heads(const Node& node, HeadAttention& attention, Value query_gain, Value key_gain);

}  // namespace fuselage::onnx
