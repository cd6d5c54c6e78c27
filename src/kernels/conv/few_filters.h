// Convolutions of many channels with too few filters for a tiled product, as at a decoder's end.
#pragma once

#include "kernels/kernel.h"
#include "primitives/window.h"

namespace fuselage {

inline constexpr int kMaxFewFilters = 4;

// A block is all the filters of some neighbours along the last axis.
struct FilterSharing {
  int pixels;    // in a block: 4 or 8
  int lanes;     // threads that share out a block's channels, and so read whole cache lines
  int channels;  // that a thread takes in one step
};

// `image` is [N, ..., C] and `taps` [M, ..., C]; gives [N, M, ...].
Value convolve_few_filters(Value image, Value taps, const Window& window,
                           const FilterSharing& sharing, DType dtype);

}  // namespace fuselage
