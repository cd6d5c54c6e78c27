// A product of a few rows, whose time is that of reading the other operand once.
#pragma once

#include "kernels/kernel.h"

namespace fuselage {

inline constexpr int kThinThreads = 256;
inline constexpr int kThinStep = 8;  // the depth that a thread takes at a time

// A thread computes `rows` x `width` results, and `lanes` threads share out their depth.
struct ThinTiling {
  int rows;
  int width;
  int lanes;
};

// Its operands are those of a Product of floats.
KernelPtr thin_product(const ThinTiling& tiling);

}  // namespace fuselage
