// The product of up to 16 rows with quantised weights, on open fragments. The weights go from
// memory straight to the lanes that multiply them, so it takes about as long as reading them once.
#pragma once

#include "base/target.h"
#include "kernels/kernel.h"
#include "primitives/quantized.h"

namespace fuselage {

struct FewRowsTiling {
  int rows;   // 8 or 16
  int units;  // fragments of columns that a workgroup takes
  int parts;  // its subgroups, which share out the depth

  int columns(const Target& target) const;
  int64_t workgroup_bytes(const Node& product, const Target& target) const;
};

// For f16.
KernelPtr few_rows_kernel(const QuantizedProduct& format, const FewRowsTiling& tiling);

}  // namespace fuselage
