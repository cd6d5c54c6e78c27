// What the kernels of a QuantizedProduct have in common.
#pragma once

#include <algorithm>

#include "kernels/writer.h"
#include "primitives/quantized.h"

namespace fuselage {

// The codes that a thread takes from a column in one step.
inline int matvec_chunk(const QuantizedProduct& format) {
  return static_cast<int>(std::min<int64_t>(format.block_size, 32));
}

// Defines `load_words` and `block` for each matrix, which take a column and a chunk.
void write_weight_loaders(KernelWriter& kernel, const QuantizedProduct& format,
                          const Signature& at);
// Defines `norm_factor`, and a `store` for a pair of columns from each matrix.
void write_pair_store(KernelWriter& kernel, const Dim& padded_rows, const Dim& padded_columns);

}  // namespace fuselage
