// One workgroup carries each sequence through time, so a step costs no dispatch.
#pragma once

#include "kernels/kernel.h"
#include "primitives/recurrence.h"

namespace fuselage {

KernelPtr recurrence_kernel();
// How many turns of the kernel's loops one step of this RecurrentLayer takes.
int64_t iterations_per_step(const Node& layer);

}  // namespace fuselage
