#pragma once

#include "graph/graph.h"

namespace fuselage {

// One stage, as the operand of a map over [rows, transforms, radix, length, 2]. The elements that
// differ only in the third and last axes read the same values.
struct Butterflies : Primitive {
  std::string describe() const override { return "butterflies"; }
};

// The Fourier transform of each row, not normalised, in O(n log n) for any length. `x` is
// [rows, n, 1] if real and [rows, n, 2] if complex; gives f32 [rows, n, 2].
Value fft(Value x, bool inverse);

}  // namespace fuselage
