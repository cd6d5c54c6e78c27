// Elementary functions with a small relative error. WGSL's own are specified too loosely: atan to
// 4,096 ULP, and the others by formulas that cancel near zero.
#pragma once

#include "graph/expr.h"

namespace fuselage::onnx {

Expr expm1(const Expr& x);
Expr log1p(const Expr& x);
Expr asin(const Expr& x);
Expr acos(const Expr& x);
Expr atan(const Expr& x);
Expr sinh(const Expr& x);
Expr cosh(const Expr& x);
Expr asinh(const Expr& x);
Expr acosh(const Expr& x);
Expr atanh(const Expr& x);

}  // namespace fuselage::onnx
