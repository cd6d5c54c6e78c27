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

// The bytes of a U8 tensor, whose count is a multiple of 4, as U32 in one dimension.
Value as_words(Value bytes);
// Code `position` of those that `word` and its neighbours hold, as U32.
Expr code_in(const Expr& word, const Expr& position, int bits);
// Several times faster than a conversion.
Expr code_as_float(const Expr& code);

// `x` is [rows, depth]; gives [rows, columns].
Value multiply_quantized(Value x, const QuantizedMatrix& weights);

}  // namespace fuselage
