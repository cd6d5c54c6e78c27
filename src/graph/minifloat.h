// Floats of 8 bits or fewer. Expressions carry them as their codes, in U32, so that rearranging
// them keeps every bit; only these functions know what a code means.
#pragma once

#include "graph/expr.h"

namespace fuselage {

// The number that an element of `dtype` stands for: F32 for a minifloat, else the element itself.
Expr number_of(DType dtype, const Expr& element);

// The code nearest to `x`, with ties to even, in any format but E8M0. A value out of range gives
// the largest finite one if `saturate`, or if the format has neither an infinity nor a NaN.
Expr minifloat_code(DType dtype, const Expr& x, bool saturate);

enum class Rounding : uint8_t { Up, Down, Nearest };  // a tie goes up

// The E8M0 code for `x`. A value out of range gives the nearer limit if `saturate`, else NaN.
Expr power_of_two_code(const Expr& x, Rounding rounding, bool saturate);

}  // namespace fuselage
