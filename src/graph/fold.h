// Operations on literals, with the results that the GPU would give. Used by expr.cc.
#pragma once

#include "graph/expr.h"

namespace fuselage {

Expr fold_binary(Op op, const Expr& a, const Expr& b);
Expr fold_cast(Type type, const Expr& x);

inline bool is_real(Type type) { return type == Type::F32 || type == Type::F16; }
inline bool is_wide(Type type) { return type == Type::I64 || type == Type::U64; }
inline bool is_unsigned(Type type) { return type == Type::U32 || type == Type::U64; }

}  // namespace fuselage
