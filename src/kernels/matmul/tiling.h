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
  int slices = 1;  // teams within the workgroup that share out the depth
  int splits = 1;  // workgroups that share out the depth; a later map adds their results

  int parts() const { return rows / part_rows * (columns / part_columns); }
  int threads(const Target& target) const {
    return parts() * slices * (matrix_units ? target.subgroup_size : 1);
  }
};

Tiling choose_tiling(const ProductSizes& sizes, bool matrix_units, const Target& target);

// How many fragments a subgroup hands to the epilogue at once. More write longer runs.
int drained_together(const Tiling& tiling, const Target& target);

// The kernel for a product whose operands and tiling are settled.
std::shared_ptr<const Primitive> tiled_product(const Tiling& tiling);

}  // namespace fuselage
