// Functions of scalar expressions. Unless noted they take and give F32.
#pragma once

#include <limits>

#include "graph/expr.h"

namespace fuselage {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

Expr exp(const Expr& x);
Expr log(const Expr& x);
Expr sqrt(const Expr& x);
Expr rsqrt(const Expr& x);
Expr sin(const Expr& x);
Expr cos(const Expr& x);
Expr tanh(const Expr& x);
Expr erf(const Expr& x);
Expr sigmoid(const Expr& x);
Expr pow(const Expr& x, const Expr& y);
Expr floor(const Expr& x);
Expr ceil(const Expr& x);
Expr round(const Expr& x);  // ties to even
Expr gelu(const Expr& x);
Expr gelu_tanh(const Expr& x);
// `a + b` as one function, if there is a quicker one. It finds a GELU however that is spelled.
std::optional<Expr> shorter_sum(const Expr& a, const Expr& b);
Expr is_nan(const Expr& x);  // gives Bool, and takes any type

// With the GPU's own division 21 / 7 may be under 3, and so round down to 2. These are exact where
// f32 can hold the result; the first two are always correctly rounded, and the last nearly always.
Expr rounded_quotient(const Expr& a, const Expr& b);
Expr rounded_sqrt(const Expr& x);
Expr rounded_pow(const Expr& x, const Expr& y);
// Such a form of a division, root, power, exponential or logarithm; any other `x` as it is.
Expr rounded_form(const Expr& x);
bool is_quotient(const Expr& x);  // rounded or not

// `x`, in a form that the driver cannot tell from any other number, and so cannot cancel.
Expr opaque(const Expr& x);
bool is_opaque(const Expr& x);

// These take any numeric type; a NaN operand gives NaN.
Expr abs(const Expr& x);
Expr floor_modulo(const Expr& a, const Expr& b);  // has the sign of `b`
Expr maximum(const Expr& a, const Expr& b);
Expr minimum(const Expr& a, const Expr& b);
// `result`, unless `operand` is NaN. Drivers turn a plain comparison and choice into min or max.
Expr keep_nan(const Expr& operand, const Expr& result);

// The extremes of a type: infinities for floats.
Expr lowest_of(DType dtype);
Expr highest_of(DType dtype);
// Converts as a store and a load would: floats are rounded and narrow integers wrap.
Expr convert(DType dtype, const Expr& x);
// Converts to the type that `dtype` is computed in. Narrow integers wrap; floats keep 32 bits.
Expr narrow(DType dtype, const Expr& x);
bool is_rounding(const Expr& x);  // whether `x` is `convert` rounding its operand to f16

Expr count_ones(const Expr& word);  // takes and gives U32

// The 16 bits of an f16 or bf16, as U32.
Expr half_bits(const Expr& x);
Expr bfloat_bits(const Expr& x);

}  // namespace fuselage
