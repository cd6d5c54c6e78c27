// Elements of tensors in host memory.
#pragma once

#include <cstddef>
#include <span>

#include "graph/expr.h"

namespace fuselage {

// The literal for element `position` of `bytes`.
Expr decode_element(DType dtype, std::span<const std::byte> bytes, int64_t position);

}  // namespace fuselage
