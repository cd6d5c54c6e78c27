// Kernels for a Reduction and a RaggedReduction.
#pragma once

#include "kernels/kernel.h"
#include "primitives/reduce.h"

namespace fuselage {

inline constexpr int kReduceThreads = 256;

// How many threads share an output. Which figure applies follows from how the operand comes to lie
// in memory.
struct ReduceLanes {
  Dim along_window = 1;    // the window is contiguous
  Dim across_vectors = 1;  // the outputs are, and a thread takes four
  Dim across_elements = 1;
};

// Without lanes, each thread takes its whole window, of a fixed size, in straight code.
KernelPtr reduce_kernel(Reducer reducer, std::optional<ReduceLanes> lanes);
// How many elements of the window a thread takes in one step.
int64_t reduce_step(const Shape& window, bool along_window);

KernelPtr ragged_reduce_kernel(Reducer reducer);

}  // namespace fuselage
