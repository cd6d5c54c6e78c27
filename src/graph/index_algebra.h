// Index arithmetic in a normal form, so that chains of reshapes cancel and neighbouring elements
// visibly share a vector. Used by expr.cc.
#pragma once

#include "graph/expr.h"

namespace fuselage::algebra {

// The sum of `terms[i] * factors[i]`, plus `factors.back()`.
Expr linear(const std::vector<Expr>& terms, const std::vector<Dim>& factors);
Expr multiply(const Expr& a, const Expr& b);
Expr divide(const Expr& a, const Expr& b);
Expr modulo(const Expr& a, const Expr& b);
Expr non_negative(const Expr& x);
Expr extremum(Op op, const Expr& a, const Expr& b);
bool surely_non_negative(const Expr& x);

}  // namespace fuselage::algebra
