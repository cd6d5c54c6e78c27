// The tiles that a product can have on a device, and what each would cost.
#pragma once

#include "kernels/matmul/tiled.h"

namespace fuselage {

struct ProductWork {
  int64_t batch;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

struct TileCandidate {
  Tiling tiling;
  int resident;    // workgroups that run at once on a compute unit
  double rate;     // multiply-adds a microsecond on one compute unit that is kept busy
  double latency;  // microseconds that one slab takes at least
  double edge;     // what starting and storing cost, in slabs

  // With `splits` workgroups sharing out the depth, and a later map adding their results.
  double microseconds(const ProductWork& work, int64_t splits, const Target& target) const;
};

// Those that fit the device: on matrix units if that is asked for and any does.
std::vector<TileCandidate> tile_candidates(bool matrix_units, const Target& target);

}  // namespace fuselage
