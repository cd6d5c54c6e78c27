#pragma once

#include "primitives/product.h"

namespace fuselage {

// Keys from `first` up to `end`, which are cut to those that exist.
struct KeyRange {
  Expr first;
  Expr end;
};

// Which queries get zeros where softmax gives NaN: one that sees no key, or any.
enum class Zeroing : uint8_t { Never, AllMasked, AnyNaN };

// softmax(score(query x key)) x value, with batch and heads as one axis.
struct Attention {
  Dim batch;
  Dim queries;
  Dim keys;
  Dim depth;
  Dim value_depth;
  MatrixElement query;  // [batch, queries, depth]
  MatrixElement key;    // [batch, keys, depth]
  MatrixElement value;  // [batch, keys, value_depth]
  // Scales, masks or biases the product at [batch, query, key].
  std::function<Expr(const Expr& product, const Index& at)> score;
  Zeroing zeroing = Zeroing::Never;
  // Optional: the keys that a query sees; neither limit may fall as the query rises. Keys that no
  // query sees cost no time and may hold anything.
  std::function<KeyRange(const Expr& batch, const Expr& query)> visible;
  // Optional: one more score in each softmax, whose value is zero.
  std::function<Expr(const Expr& batch)> sink;
  // Optional, and only for speed: a MaskSurvey's [batch, tile, field], and the score where it is
  // clear.
  MatrixElement survey;
  std::function<Expr(const Expr& product, const Index& at)> clear_score;
  // Only for speed: keys and values go on with zeros up to a multiple of this, so need no mask.
  int padded_to = 1;
};

// In the scores, Arg 0 is the product. The last two are optional.
enum AttentionOperand : uint8_t {
  kQuery,
  kKey,
  kValue,
  kScore,
  kFirstKey,
  kEndKey,
  kSink,
  kSurvey,
  kClearScore
};

struct SoftmaxAttention : Primitive {
  std::string describe() const override;

  Zeroing zeroing = Zeroing::Never;
  bool limits_keys = false;
  bool has_sink = false;
};

// Gives [batch, queries, value_depth], in memory linear in the lengths where the sizes allow.
Value attend(Graph& graph, DType dtype, const Attention& attention);
// The same as two products and a softmax.
Value attend_in_steps(Graph& graph, DType dtype, const Attention& attention);
// Each entry of the batch becomes `splits`, which see runs of keys that start at multiples of
// `alignment`. None has the sink.
Attention split_keys(const Attention& attention, int splits, int alignment);
// What a node with a SoftmaxAttention was made from.
Attention attention_of(const Node& node);
// The operands as kernels read them: the keys' limits in range, and values that no query sees zero.
std::vector<Operand> guarded_operands(const Attention& attention, int64_t key_rereads);

// What `attend` keeps to itself, as f32 [batch, queries, keys]. `dtype` is that of the operands.
Value attention_scores(Graph& graph, DType dtype, const Attention& attention);
Value attention_weights(Graph& graph, DType dtype, const Attention& attention);

}  // namespace fuselage
