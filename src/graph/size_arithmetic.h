// The values of expressions that depend on sizes alone, as the types in them would give them.
#pragma once

#include <exception>

#include "graph/expr.h"

namespace fuselage {

// Thrown when a value is known only once earlier nodes have run on the GPU.
struct NeedsGpuResult : std::exception {};

// What to do where integers that vary with the sizes wrap, which no polynomial does.
enum class Wrapping : uint8_t { Pin, LeaveToGpu };

// Reduces an expression without loads to a literal, by pinning the sizes in it.
Expr to_literal(const Expr& expr);
// Keeps arithmetic symbolic, and gives a float as its bits. Conditions become guards, and anything
// else is pinned.
Dim to_size(const Expr& expr, Wrapping wrapping);

}  // namespace fuselage
