#pragma once

#include "kernels/kernel.h"
#include "primitives/scatter.h"

namespace fuselage {

KernelPtr scatter_kernel(const Scatter& scatter);

// Defines `name(item)`, which makes some of the updates of `kernel`'s node. Gives the item count.
Dim write_updates(KernelWriter& kernel, std::string name);

}  // namespace fuselage
