// The tiles that a product can have on a device, and what each would cost.
#pragma once

#include "kernels/matmul/tiled.h"
#include "select/rates.h"

namespace fuselage {

inline constexpr int64_t kMostDirectRows = 512;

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

enum class TermKind : uint8_t {
  Plain,
  Halves,
  HalfWeights,  // the right operand is constant, and so can be laid out to suit
  ManyFloats,   // enough of them that their sum hides the rounding of thirds
};

// Those that fit the device.
std::vector<TileCandidate> tile_candidates(TermKind terms, const Target& target,
                                           const Rates& rates);

}  // namespace fuselage
