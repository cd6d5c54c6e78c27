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

KernelPtr block_attention_kernel(const Blocks& blocks, Zeroing zeroing);

}  // namespace fuselage
