#pragma once

#include "graph/graph.h"

namespace fuselage {

// The Fourier transform of each row, not normalised, in O(n log n) for any length. `x` is
// [rows, n, 1] if real and [rows, n, 2] if complex; gives f32 [rows, n, 2].
Value fft(Value x, bool inverse);

}  // namespace fuselage
