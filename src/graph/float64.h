// WebGPU has no float64, so expressions carry one as its bits, in U64. These few operations on such
// bits are IEEE 754's, rounded to nearest.
#pragma once

#include "graph/expr.h"

namespace fuselage {

Expr float64_literal(double value);
Expr float64_sum(const Expr& a, const Expr& b);
Expr float64_product(const Expr& a, const Expr& b);
// Gives F32, rounded to f32 and then, as on the CPU provider, to the float type `dtype`.
Expr narrow_float64(DType dtype, const Expr& x);

}  // namespace fuselage
