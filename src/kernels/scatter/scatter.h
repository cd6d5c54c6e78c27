#pragma once

#include "kernels/kernel.h"
#include "primitives/scatter.h"

namespace fuselage {

// `atomic_add` is for sums of 32-bit elements. Without it, updates combine by compare and exchange.
KernelPtr scatter_kernel(const Scatter& scatter, bool atomic_add);

// Defines `name(item)`, which makes some of the updates of `kernel`'s node. Gives the item count.
Dim write_updates(KernelWriter& kernel, std::string name);

}  // namespace fuselage
