// Tiles on open fragments read both operands along the depth. This lays them out so.
#pragma once

#include "primitives/product.h"

namespace fuselage {

// Whether that takes nothing, or little beside the product, for the right operand.
bool can_arrange(Value product);

// The same product. Weights that are laid out anew become `terms`.
Value arranged(Value product, DType terms);

}  // namespace fuselage
