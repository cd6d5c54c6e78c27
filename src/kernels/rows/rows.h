// The kernel for a RowTransform.
#pragma once

#include "kernels/kernel.h"
#include "primitives/rows.h"

namespace fuselage {

struct RowSharing {
  int64_t lanes;   // threads that share a row
  int64_t cached;  // chunks that each keeps in registers, which must cover the row; 0 to reread it
};

// The elements in a chunk: what a thread reads at once.
inline int row_chunk(const Dim& columns) { return columns.surely_multiple_of(4) ? 4 : 1; }

KernelPtr rows_kernel(const RowTransform& transform, const RowSharing& sharing);

}  // namespace fuselage
