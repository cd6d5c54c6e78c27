// Convolutions whose groups are too narrow for a tiled product, depthwise ones among them.
#pragma once

#include "kernels/conv/window.h"

namespace fuselage {

// Whether `convolve_directly` takes these, and is faster than the general kernels.
bool suits_direct(Value x, Value weights, const Window& window, DType dtype);

// `image` is [N, ..., C] and `taps` [..., C / groups, M]; gives [N, ..., M].
Value convolve_directly(Value image, Value taps, const Window& window, DType dtype);

}  // namespace fuselage
