// The tiles that a product can have on a device, and what each would cost.
#pragma once

#include "kernels/matmul/tiled.h"
#include "select/rates.h"

namespace fuselage {

struct ProductWork {
  int64_t batch;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

struct TileCandidate {
  Tiling tiling;
  TileRate speed;

  // With `splits` workgroups sharing out the depth, and a later map adding their results.
  double microseconds(const ProductWork& work, int64_t splits, int compute_units,
                      const Rates& rates) const;
};

// Those that fit the device: on matrix units if that is asked for and any does.
std::vector<TileCandidate> tile_candidates(bool matrix_units, const Target& target,
                                           const Rates& rates);

}  // namespace fuselage
