#pragma once

#include "kernels/kernel.h"

namespace fuselage {

// The kernel for a stored map: each thread computes one vector of its elements.
void generate_map(KernelWriter& kernel);

// The same for a primitive that has the operand of a map.
KernelPtr map_kernel(std::string name);
// Launches one thread for each of `count` items, which calls the accessor `visit`.
void launch_each(KernelWriter& kernel, const Dim& count, int threads = 128);

}  // namespace fuselage
