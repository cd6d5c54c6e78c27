// What the kernels that spread a recurrent layer over workgroups have in common.
#pragma once

#include "kernels/kernel.h"
#include "kernels/writer.h"
#include "primitives/recurrence.h"

namespace fuselage {

inline constexpr int kCellThreads = 256;

// A workgroup takes so many of each.
struct CellTiling {
  int sequences;
  int units;

  // The threads that share out one unit's product.
  int lanes() const { return kCellThreads / units; }
  int partial_sum_bytes() const { return sequences * kCellThreads * 16; }
};

class CellKernel : public Kernel {
 public:
  explicit CellKernel(const CellTiling& tiling) : tiling_(tiling) {}

  bool takes_epilogue() const override { return false; }
  Dim work(const Node& node) const override {
    return ceil_div(product(node.shape), 256) * node.shape[3] + work_of_elements(node);
  }

 protected:
  const CellTiling& tiling() const { return tiling_; }

  // The hidden state before a step, at [direction, sequence, unit].
  static Expr hidden_before(const KernelWriter& kernel, const Expr& step, const Index& at,
                            const Expr& mask);
  // `weights(direction, chunk, unit)` gives the gates' weights for each source in a chunk. Those of
  // a gated product are in the last lane.
  static void define_weights(KernelWriter& kernel, int chunk_size, const Dim& chunks);
  // `advance(step, direction, sequence, unit, sums)` gives the next hidden state and cell. A
  // gated layer has no cell, and gives the gated state instead.
  static void define_advance(KernelWriter& kernel);
  void launch(KernelWriter& kernel, std::string_view file) const;

 private:
  CellTiling tiling_;
};

}  // namespace fuselage
