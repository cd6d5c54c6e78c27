#pragma once

#include "kernels/conv/window.h"

namespace fuselage {

// `x` is [N, C, ...] and `weights` [M, C / groups, ...]; gives [N, M, ...], channels last in
// memory.
Value convolve(Value x, Value weights, const Window& window, const Dim& groups, DType dtype);

}  // namespace fuselage
