#pragma once

#include "kernels/matmul/matmul.h"

namespace fuselage {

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
  bool zero_if_all_masked = false;  // rather than NaN
};

// Gives [batch, queries, value_depth], in memory linear in the lengths where the sizes allow.
Value attend(Graph& graph, DType dtype, const Attention& attention);
bool has_fused_kernel(DType dtype, const Attention& attention, const Target& target);

}  // namespace fuselage
