#pragma once

#include "kernels/kernel.h"

namespace fuselage {

// For a Suppression. It keeps a bit for each item, in `words` words of workgroup memory.
KernelPtr suppress_kernel(int64_t words);

}  // namespace fuselage
