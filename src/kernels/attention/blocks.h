// Attention for many queries: a workgroup takes a block of them through the keys, a block at a
// time.
#pragma once

#include "kernels/kernel.h"
#include "primitives/attention.h"

namespace fuselage {

struct Blocks {
  bool matrix_units;
  int queries;
  int keys;
  int depth;  // both padded
  int value_depth;
  int threads;
  bool open_fragments = false;

  int workgroup_bytes() const;
  std::string text() const;
};

// Whether sums are divided by the softmax's total, or left for `merge_splits`. Then four more
// columns start with the peak and the total.
enum class Totals : uint8_t { Applied, Stored };

inline Dim block_result_width(const Dim& value_depth, Totals totals) {
  return totals == Totals::Applied ? value_depth : ceil_div(value_depth, 4) * 4 + 4;
}

KernelPtr block_attention_kernel(const Blocks& blocks, Zeroing zeroing, Totals totals);

}  // namespace fuselage
