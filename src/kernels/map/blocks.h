// The kernel for a stored map that reads across the direction in which it writes: a transposition.
#pragma once

#include "kernels/kernel.h"

namespace fuselage {

// The map is taken as a matrix, as it lies in memory, whose source is contiguous down the columns.
// A thread turns one block over in its registers, so both its reads and its writes can be vectors.
struct MapBlocks {
  Dim row_length;
  int rows;     // of a block
  int columns;  // of a block; they divide the row length
  int abreast;  // neighbouring threads along a row, before the next ones go down the columns
};

KernelPtr block_map_kernel(const MapBlocks& blocks);

}  // namespace fuselage
