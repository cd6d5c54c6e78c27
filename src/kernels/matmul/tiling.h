#pragma once

#include "kernels/matmul/matmul.h"

namespace fuselage {

// How a product is shared out. A workgroup computes `rows` x `columns`, `depth` at a time.
struct Tiling {
  bool matrix_units;
  int rows;
  int columns;
  int depth;
  // What one subgroup (with matrix units) or one thread (without) computes.
  int part_rows;
  int part_columns;
  int slices = 1;   // teams of threads that share out the depth; not with matrix units
  int drained = 1;  // fragments side by side that reach the epilogue at once; with matrix units
  int splits = 1;   // workgroups that share out the depth; a later map adds their results

  int parts() const { return rows / part_rows * (columns / part_columns); }
  int threads(const Target& target) const {
    return parts() * slices * (matrix_units ? target.subgroup_size : 1);
  }
};

Tiling choose_tiling(const ProductSizes& sizes, bool matrix_units, const Target& target);

// The kernel for a product whose operands and tiling are settled.
std::shared_ptr<const Primitive> tiled_product(const Tiling& tiling);

}  // namespace fuselage
