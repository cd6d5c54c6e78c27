// The tiles that a product can have on a device, and what each would cost.
#pragma once

#include "kernels/matmul/tiled.h"
#include "select/rates.h"

namespace fuselage {

// Low direct tiles are for so few rows that reading the weights takes most of the time.
inline bool streams_weights(const Tiling& tiling) {
  return tiling.form == TileForm::Direct && tiling.rows <= 64;
}
inline constexpr int64_t kMostStreamingRows = 512;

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
  ArrangedHalves,  // the right operand lies along the depth, or can be made to
  ManyFloats,      // enough of them that their sum hides the rounding of thirds
};

// Those that fit the device.
std::vector<TileCandidate> tile_candidates(TermKind terms, const Target& target,
                                           const Rates& rates);

}  // namespace fuselage
