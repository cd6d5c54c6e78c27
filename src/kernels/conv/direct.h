// Convolutions whose groups are too narrow for a tiled product, depthwise ones among them.
#pragma once

#include <optional>

#include "kernels/conv/window.h"

namespace fuselage {

// How many pixels a thread of `convolve_directly` should take. Nothing where that cannot take these
// operands, or is slower than the general kernels.
std::optional<int> direct_pixels(Value x, Value weights, const Window& window, DType dtype);

// `image` is [N, ..., C] and `taps` [..., C / groups, M]; gives [N, ..., M].
Value convolve_directly(Value image, Value taps, const Window& window, int pixels, DType dtype);

}  // namespace fuselage
