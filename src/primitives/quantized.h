// Products with weights that are quantised in blocks along the depth.
#pragma once

#include "graph/graph.h"

namespace fuselage {

using BlockElement = std::function<Expr(const Expr& column, const Expr& block)>;

// A weight is (code - zero) * scale.
struct QuantizedMatrix {
  Value words;  // U32 [columns, words of a column]: whole blocks of codes, lowest bits first
  int bits;
  int64_t block_size;  // a power of two, 16 or more
  BlockElement scale;
  BlockElement zero;             // F32
  bool whole_zeros;              // each is an integer in the range of the codes
  Value block_of;                // [depth]; if null, blocks are runs of `block_size`
  bool may_round_input = false;  // to integers, in blocks
};

// kResult is a function of each matrix's product. Every matrix has the last three.
enum QuantizedOperand : uint8_t { kInput, kGain, kFactor, kResult, kWords, kScale, kZero };
inline constexpr int kOperandsPerMatrix = 3;

// A product with whole zeros and with blocks that are runs; any other is a plain Product. Passes
// may add a second matrix, and an RMS normalisation: input * factor(sum of its squares) * gain.
struct QuantizedProduct : Primitive {
  std::string describe() const override;

  int bits = 0;
  int64_t block_size = 0;
  bool may_round_input = false;
  bool normalizes = false;
};

// Several of them side by side, with their weights joined.
struct MergedQuantizedProduct : QuantizedProduct {
  explicit MergedQuantizedProduct(const QuantizedProduct& format) : QuantizedProduct(format) {}
  std::string describe() const override { return "merged " + QuantizedProduct::describe(); }

  bool saves_dispatches = true;
  Value whole;  // the same as an ordinary product, with its own fallback for a normalisation
  std::vector<std::pair<Value, Value>> parts;  // each node that now reads it, and what that was
  // Each product that was merged, and the same on its columns of the joined weights.
  std::vector<std::pair<Value, Value>> on_joined_weights;
};

// About how often a product of so many columns evaluates each element of its input.
inline int64_t input_rereads(const Dim& columns) { return 2 + columns.typical() / 8; }

inline int matrix_count(const Node& product) {
  return static_cast<int>(product.operands.size() - kWords) / kOperandsPerMatrix;
}

QuantizedMatrix matrix_of(const Node& product, int matrix = 0);

// The bytes of a U8 tensor, whose count is a multiple of 4, as U32 in one dimension.
Value as_words(Value bytes);
// Code `position` of those that `word` and its neighbours hold, as U32.
Expr code_in(const Expr& word, const Expr& position, int bits);
// Several times faster than a conversion.
Expr code_as_float(const Expr& code);

// `x` is [rows, depth]; gives [rows, columns].
Value multiply_quantized(Value x, const QuantizedMatrix& weights);

// The same as a Product whose second operand dequantises.
Value multiply_dequantized(Value x, const QuantizedMatrix& weights, int64_t fewest_rows = 0);

}  // namespace fuselage
