#pragma once

#include "kernels/kernel.h"
#include "primitives/linear_attention.h"

namespace fuselage {

// A thread carries one column of the state through the tokens.
KernelPtr linear_attention_kernel(const StateAttention& attention);

}  // namespace fuselage
