// Convolutions whose groups are too narrow for a tiled product, depthwise ones among them.
#pragma once

#include "kernels/kernel.h"
#include "primitives/window.h"

namespace fuselage {

inline constexpr int kDirectWidth = 4;  // filters for each thread

// How many of a group's channels a thread takes in one step.
inline int64_t channels_in_step(int64_t channels) { return channels % 4 == 0 ? 4 : channels; }

// `image`, as [N, ..., C], with zeros around it for every window of whole blocks of `pixels`.
Operand padded_image(Value image, const Window& window, int pixels);

// `image` is [N, ..., C] and `taps` [..., C / groups, M]; gives [N, ..., M]. A thread takes
// `pixels` neighbours along the last axis.
Value convolve_directly(Value image, Value taps, const Window& window, int pixels, DType dtype);

}  // namespace fuselage
