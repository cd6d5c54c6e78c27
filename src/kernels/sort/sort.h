// Tiles are sorted in workgroup memory and then merged in pairs. Every run is cut to the number of
// elements wanted, so selecting a few from a long row costs little more than reading it.
#pragma once

#include "kernels/kernel.h"

namespace fuselage {

// Both have the keys, [rows, length], as operand 0, and give [rows, runs, run length].
KernelPtr sort_tiles_kernel(int64_t tile);
KernelPtr merge_runs_kernel();  // operand 1 holds the runs to merge

}  // namespace fuselage
