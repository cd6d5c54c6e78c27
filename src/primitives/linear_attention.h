// Attention that keeps a matrix of state instead of the keys and values.
#pragma once

#include "primitives/product.h"

namespace fuselage {

// For each token: state *= decay; state += key x rate * (value - recalled); query x state.
// `recalled` is key x state under the delta rule, and zero otherwise.
struct LinearAttention {
  Dim batch;  // with the heads
  Dim tokens;
  int64_t queries;  // for each token
  int64_t depth;
  Dim value_depth;
  bool delta_rule;
  MatrixElement state;  // [batch, depth, value_depth]
  MatrixElement query;  // [batch, tokens * queries, depth]
  MatrixElement key;    // [batch, tokens, depth]
  MatrixElement decay;  // [batch, tokens, depth]
  MatrixElement value;  // [batch, tokens, value_depth]
  MatrixElement rate;   // [batch, tokens, 1]
};

enum StateOperand : uint8_t { kState, kStepQuery, kStepKey, kDecay, kStepValue, kRate };

struct StateAttention : Primitive {
  StateAttention(int64_t queries, bool delta_rule) : queries(queries), delta_rule(delta_rule) {}
  std::string describe() const override;

  int64_t queries;
  bool delta_rule;
};

// Gives f32 [batch, depth + tokens * queries, value_depth]: the last state, then the results.
Value attend_linearly(Graph& graph, const LinearAttention& attention);

}  // namespace fuselage
