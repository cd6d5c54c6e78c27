#pragma once

#include "kernels/kernel.h"
#include "primitives/scan.h"

namespace fuselage {

inline constexpr int kScanThreads = 256;

// For a Scan whose lines are each shared by `lanes` threads.
KernelPtr scan_kernel(Reducer reducer, int64_t lanes);

}  // namespace fuselage
