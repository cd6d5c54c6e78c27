// Tiles are sorted in workgroup memory and then merged in pairs. Every run is cut to the number of
// elements wanted.
#pragma once

#include "kernels/kernel.h"

namespace fuselage {

inline constexpr int64_t kMergeBlock = 1024;

// Runs are [rows, runs, run length], of positions. Keyed runs have one more axis, for a key and its
// position, and are what the first and last kernel give if their node has that axis.

// Operand 0 is the keys, [rows, length]. A tile has 8 to kMergeBlock of them. Merging makes less
// use of workgroup memory than a bitonic network, but gives each thread more to do.
KernelPtr sort_tiles_kernel(int64_t tile, bool merges);
// Operands: the keys, and runs. Each thread looks for one element, which suits short runs.
KernelPtr merge_runs_kernel();
// Operand 0 is keyed runs. Each workgroup reads just the kMergeBlock elements that it writes.
KernelPtr merge_blocks_kernel();

}  // namespace fuselage
