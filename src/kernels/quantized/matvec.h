// The product of a few rows with quantised weights, which reads each weight once for four rows. A
// workgroup sees whole rows of the input, so it can also normalise them.
#pragma once

#include "kernels/quantized/accessors.h"

namespace fuselage {

// What a workgroup and its threads take on. The names are those of matvec.wgsl.
struct Teams {
  bool integers;  // whether the input is rounded to them
  int subgroup;
  int lanes;
  int threads;
  int rows;
  int steps = 1;
  int columns = 1;

  int width() const { return threads / lanes * columns; }
  int64_t workgroup_bytes(const Node& product) const;
};

KernelPtr matvec_kernel(const QuantizedProduct& format, const Teams& teams);

}  // namespace fuselage
