#include "kernels/matmul/tiling.h"

#include <algorithm>

namespace fuselage {
namespace {

struct Candidate {
  Tiling tiling;
  double rate;     // multiply-adds a microsecond on one compute unit that is kept busy
  double latency;  // microseconds that one slab takes at least
};

// Estimates for a large discrete GPU. What matters elsewhere is only how they compare.
constexpr Candidate kMatrixCandidates[] = {
    {{true, 128, 128, 32, 64, 64}, 900e3, 0.8}, {{true, 128, 64, 32, 64, 32}, 650e3, 0.7},
    {{true, 64, 64, 64, 32, 32}, 500e3, 0.75},  {{true, 128, 32, 32, 32, 32}, 400e3, 0.7},
    {{true, 32, 32, 128, 16, 16}, 250e3, 0.8},
};
constexpr Candidate kPlainCandidates[] = {
    {{false, 128, 128, 16, 8, 8}, 135e3, 2.2},  {{false, 128, 64, 16, 8, 8}, 125e3, 1.6},
    {{false, 64, 64, 16, 4, 4}, 90e3, 0.95},    {{false, 32, 32, 64, 4, 4, 4}, 80e3, 1.0},
    {{false, 32, 32, 32, 4, 4, 4}, 70e3, 0.75}, {{false, 64, 16, 16, 4, 4}, 50e3, 0.7},
};
constexpr double kExtraDispatch = 2.5;         // microseconds
constexpr double kBytesPerMicrosecond = 12e3;  // for each compute unit

int64_t tiles(int64_t size, int64_t tile) { return (size + tile - 1) / tile; }

int workgroup_bytes(const Tiling& tiling, const Target& target, int drained = 1) {
  const int operands = (tiling.rows + tiling.columns) * tiling.depth;
  const int lines = std::max(tiling.rows, tiling.depth) + std::max(tiling.columns, tiling.depth);
  const int tiles = (operands * (tiling.matrix_units ? 2 : 4) + 16 * lines) * tiling.buffers;
  const int unit = tiling.matrix_units ? target.matrix_tile : 0;
  return tiles + tiling.parts() * tiling.slices * unit * (drained * unit + 4) * 4;
}

// Small matrix tiles go with narrow subgroups: more of them keep each one's share of fragments.
Tiling fit(Tiling tiling, const Target& target) {
  if (tiling.matrix_units && target.matrix_tile < 16) {
    tiling.depth = std::clamp(tiling.depth / 2, 16, 32);
    tiling.part_rows /= 2;
    tiling.part_columns = std::max(tiling.part_columns / 2, 8);
    while (tiling.threads(target) > target.max_workgroup_threads) tiling.part_rows *= 2;
  }
  return tiling;
}

}  // namespace

int drained_together(const Tiling& tiling, const Target& target) {
  const int across = tiling.part_columns / target.matrix_tile;
  int run = std::min(across, 4);
  while (run > 1 &&
         (across % run != 0 || workgroup_bytes(tiling, target, run) > target.max_workgroup_bytes))
    --run;
  return run;
}

Tiling choose_tiling(const ProductSizes& sizes, bool matrix_units, const Target& target) {
  const int64_t batch = sizes.batch.bucket();
  const int64_t rows = sizes.rows.bucket();
  const int64_t columns = sizes.columns.bucket();
  const int64_t depth = sizes.depth.bucket();
  Tiling best{};
  double least = 1e300;
  const auto candidates =
      matrix_units ? std::span<const Candidate>(kMatrixCandidates) : kPlainCandidates;
  for (const Candidate& candidate : candidates) {
    Tiling tiling = fit(candidate.tiling, target);
    if (workgroup_bytes(tiling, target) > target.max_workgroup_bytes ||
        tiling.threads(target) > target.max_workgroup_threads)
      continue;
    const int64_t slabs = tiles(depth, tiling.depth);
    for (const int splits : {1, 2, 3, 4, 6, 8, 12, 16}) {
      if (splits > slabs) break;
      tiling.splits = splits;
      const int64_t groups =
          batch * tiles(rows, tiling.rows) * tiles(columns, tiling.columns) * splits;
      const double work = static_cast<double>(tiles(groups, target.compute_units)) * tiling.rows *
                          tiling.columns * tiling.depth;
      double time = std::max(work / candidate.rate, candidate.latency) *
                    static_cast<double>(tiles(slabs, splits) + 1);
      if (splits > 1) {
        time += kExtraDispatch + 8.0 * splits * static_cast<double>(batch * rows * columns) /
                                     (kBytesPerMicrosecond * target.compute_units);
      }
      if (time < least) {
        least = time;
        best = tiling;
      }
    }
  }
  return best;
}

}  // namespace fuselage
