// The product of a few rows with quantised weights, which reads each weight once for four rows.
#pragma once

#include "kernels/quantized/quantized.h"

namespace fuselage {

// The zeros must be whole, and the blocks runs. An RMS normalisation before it is taken in.
Value multiply_few_rows(Value x, const QuantizedMatrix& weights);

// If the row `x` is an elementwise function of two such products of one input, as in a gated
// feed-forward layer, gives it as one kernel.
Value join_gate(Value x);

}  // namespace fuselage
