// Drivers simplify as if every float were finite: x - x and x * 0 become 0, and x / x becomes 1.
#pragma once

#include <optional>

#include "graph/expr.h"

namespace fuselage {

// The operand of `expr` to hide from the driver, lest it lose an infinity or a NaN that way.
std::optional<size_t> operand_to_hide(const Expr& expr);

}  // namespace fuselage
