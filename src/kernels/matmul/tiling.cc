#include "kernels/matmul/tiling.h"

#include <algorithm>
#include <cmath>

namespace fuselage {
namespace {

struct Candidate {
  Tiling tiling;
  int resident;    // workgroups that run at once on a compute unit
  double rate;     // multiply-adds a microsecond on one compute unit that is kept busy
  double latency;  // microseconds that one slab takes at least
  double edge;     // what starting and storing cost, in slabs
};

// Fitted to an H200. What matters elsewhere is only how they compare.
constexpr Candidate kMatrixCandidates[] = {
    {{true, 128, 128, 64, 64, 64, 1, 2}, 2, 1560e3, 0.87, 5.2},
    {{true, 128, 128, 32, 64, 64, 1, 4}, 2, 1640e3, 0.56, 10},
    {{true, 128, 128, 64, 64, 32, 1, 1}, 1, 1870e3, 0.7, 6.2},
    {{true, 128, 96, 64, 64, 48, 1, 3}, 2, 1690e3, 1.02, 4.6},
    {{true, 96, 96, 64, 48, 48, 1, 3}, 2, 1260e3, 0.77, 4.5},
    {{true, 128, 64, 64, 32, 32, 1, 2}, 2, 1150e3, 0.58, 3.8},
    {{true, 128, 64, 32, 64, 32, 1, 2}, 3, 1240e3, 0.48, 8.2},
    {{true, 128, 32, 64, 32, 32, 1, 2}, 3, 940e3, 0.78, 2.6},
    {{true, 64, 64, 128, 32, 32, 1, 2}, 2, 950e3, 0.71, 1.8},
    {{true, 64, 64, 64, 32, 32, 1, 2}, 3, 1040e3, 0.56, 3.2},
    {{true, 32, 32, 256, 16, 16, 1, 1}, 2, 450e3, 0.75, 0.9},
    {{true, 32, 32, 128, 16, 16, 1, 1}, 4, 480e3, 0.54, 1.4},
};
// Slabs of 32 make the largest tile 3% faster, but take twice as long to compile.
constexpr Candidate kPlainCandidates[] = {
    {{false, 64, 128, 16, 8, 8, 1}, 4, 187e3, 1.45, 2.2},
    {{false, 128, 64, 16, 8, 8, 1}, 3, 185e3, 1.45, 2.2},
    {{false, 64, 64, 32, 8, 4, 1}, 5, 176e3, 1.32, 2.2},
    {{false, 128, 32, 16, 8, 4, 1}, 5, 150e3, 0.95, 2.2},
    {{false, 64, 64, 16, 4, 4, 1}, 3, 129e3, 0.55, 1},
    {{false, 32, 64, 32, 4, 4, 2}, 3, 102e3, 0.47, 0.5},
    {{false, 32, 32, 32, 4, 4, 4}, 3, 131e3, 0.55, 0.9},
    {{false, 64, 16, 32, 4, 4, 4}, 3, 73e3, 0.6, 0.3},
    {{false, 16, 32, 64, 4, 4, 4}, 5, 66e3, 0.9, 0.4},
};
// With more, a thread gets too few registers for its sums.
constexpr int kMaxProductThreads = 512;
constexpr double kExtraDispatch = 2.5;         // microseconds
constexpr double kBytesPerMicrosecond = 26e3;  // for each compute unit

int64_t tiles(int64_t size, int64_t tile) { return (size + tile - 1) / tile; }

int workgroup_bytes(const Tiling& tiling, const Target& target) {
  const int operands = (tiling.rows + tiling.columns) * tiling.depth;
  const int lines = std::max(tiling.rows, tiling.depth) + std::max(tiling.columns, tiling.depth);
  const int tiles = operands * (tiling.matrix_units ? 2 : 4) + 16 * lines;
  const int unit = tiling.matrix_units ? target.matrix_tile : 0;
  return tiles + tiling.parts() * unit * (tiling.drained * unit + 4) * 4;
}

// Small matrix tiles go with narrow subgroups: more of them keep each one's share of fragments.
Tiling fit(Tiling tiling, const Target& target) {
  if (tiling.matrix_units && target.matrix_tile < 16) {
    tiling.depth = std::clamp(tiling.depth / 2, 16, 32);
    tiling.part_rows /= 2;
    tiling.part_columns = std::max(tiling.part_columns / 2, 8);
    while (tiling.threads(target) > target.max_workgroup_threads) tiling.part_rows *= 2;
  }
  const auto too_large = [&] {
    return workgroup_bytes(tiling, target) > target.max_workgroup_bytes;
  };
  if (too_large()) tiling.drained = 1;
  while (too_large() && tiling.matrix_units && tiling.depth > 32) tiling.depth /= 2;
  return tiling;
}

struct Work {
  int64_t batch;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

double microseconds(const Work& work, const Tiling& tiling, const Candidate& candidate,
                    const Target& target) {
  const int64_t groups = work.batch * tiles(work.rows, tiling.rows) *
                         tiles(work.columns, tiling.columns) * tiling.splits;
  const double busy = tiling.rows * tiling.columns * tiling.depth / candidate.rate;
  // Workgroups that share a compute unit hide each other's latency, though never all of it.
  const auto slab_time = [&](int64_t sharing) {
    return sharing == 0 ? 0 : std::hypot(candidate.latency, static_cast<double>(sharing) * busy);
  };
  const int64_t waves = tiles(groups, target.compute_units) / candidate.resident;
  const int64_t rest = tiles(groups, target.compute_units) % candidate.resident;
  const int64_t slabs = tiles(tiles(work.depth, tiling.depth), tiling.splits);
  const double time =
      (static_cast<double>(waves) * slab_time(candidate.resident) + slab_time(rest)) *
      (static_cast<double>(slabs) + candidate.edge);
  if (tiling.splits == 1) return time;
  const auto results = static_cast<double>(work.batch * work.rows * work.columns);
  return time + kExtraDispatch +
         4.0 * tiling.splits * results / (kBytesPerMicrosecond * target.compute_units);
}

}  // namespace

Tiling choose_tiling(const ProductSizes& sizes, bool matrix_units, const Target& target) {
  // A plan serves a range of sizes, so it must not suit only the middle of it.
  const Work typical{sizes.batch.bucket(), sizes.rows.bucket(), sizes.columns.bucket(),
                     sizes.depth.bucket()};
  const Work largest{sizes.batch.bucket_top(), sizes.rows.bucket_top(), sizes.columns.bucket_top(),
                     sizes.depth.bucket_top()};
  Tiling best{};
  double least = 1e300;
  const auto candidates =
      matrix_units ? std::span<const Candidate>(kMatrixCandidates) : kPlainCandidates;
  for (const Candidate& candidate : candidates) {
    Tiling tiling = fit(candidate.tiling, target);
    if (workgroup_bytes(tiling, target) > target.max_workgroup_bytes ||
        tiling.threads(target) > std::min(target.max_workgroup_threads, kMaxProductThreads))
      continue;
    for (const int splits : {1, 2, 3, 4, 6, 8, 12, 16}) {
      if (splits > tiles(typical.depth, tiling.depth)) break;
      tiling.splits = splits;
      const double time = microseconds(typical, tiling, candidate, target) +
                          microseconds(largest, tiling, candidate, target);
      if (time < least) {
        least = time;
        best = tiling;
      }
    }
  }
  return best.rows == 0 && matrix_units ? choose_tiling(sizes, false, target) : best;
}

}  // namespace fuselage
