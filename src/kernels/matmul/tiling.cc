#include "kernels/matmul/tiling.h"

#include <algorithm>

namespace fuselage {
namespace {

struct Candidate {
  Tiling tiling;
  double rate;     // multiply-adds a microsecond on one compute unit that is kept busy
  double latency;  // microseconds that one slab takes at least
  // What starting and storing cost, in slabs: more where no second workgroup fits beside it.
  int edge = 1;
};

// Fitted to an H100 and an H200. What matters elsewhere is only how they compare.
constexpr Candidate kMatrixCandidates[] = {
    {{true, 256, 128, 32, 64, 64}, 1280e3, 0.85, 5}, {{true, 128, 128, 32, 64, 64}, 1230e3, 0.8, 6},
    {{true, 128, 192, 32, 64, 48}, 1020e3, 0.8, 3},  {{true, 128, 128, 64, 64, 32}, 1040e3, 1.0, 2},
    {{true, 128, 96, 64, 32, 48}, 900e3, 0.9, 2},    {{true, 128, 64, 32, 64, 32}, 730e3, 0.7, 2},
    {{true, 128, 64, 64, 32, 32}, 730e3, 0.7},       {{true, 64, 64, 64, 32, 32}, 715e3, 0.6},
    {{true, 128, 32, 32, 32, 32}, 390e3, 0.7},       {{true, 32, 32, 128, 16, 16}, 370e3, 0.55},
};
// Slabs of 32 make the largest tile 3% faster than any of these, but take twice as long to compile.
constexpr Candidate kPlainCandidates[] = {
    {{false, 64, 128, 16, 8, 8}, 165e3, 1.6, 2}, {{false, 128, 128, 16, 8, 8}, 160e3, 2.0, 2},
    {{false, 128, 64, 16, 8, 8}, 150e3, 1.6, 2}, {{false, 64, 64, 16, 8, 4}, 135e3, 1.1},
    {{false, 64, 64, 16, 4, 4}, 90e3, 0.95},     {{false, 64, 32, 32, 4, 4, 2}, 85e3, 0.8},
    {{false, 32, 32, 64, 4, 4, 4}, 80e3, 1.0},   {{false, 32, 32, 32, 4, 4, 4}, 70e3, 0.75},
    {{false, 64, 16, 16, 4, 4}, 50e3, 0.7},
};
// With more, a thread gets too few registers for its sums.
constexpr int kMaxProductThreads = 512;
constexpr double kExtraDispatch = 2.5;         // microseconds
constexpr double kBytesPerMicrosecond = 12e3;  // for each compute unit

int64_t tiles(int64_t size, int64_t tile) { return (size + tile - 1) / tile; }

int workgroup_bytes(const Tiling& tiling, const Target& target, Drain drain = {}) {
  const int operands = (tiling.rows + tiling.columns) * tiling.depth;
  const int lines = std::max(tiling.rows, tiling.depth) + std::max(tiling.columns, tiling.depth);
  const int tiles = operands * (tiling.matrix_units ? 2 : 4) + 16 * lines;
  const int unit = tiling.matrix_units ? target.matrix_tile : 0;
  return tiles + tiling.parts() * unit * (drain.fragments * unit + 4 * drain.padding) * 4;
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
  const double slab_work = static_cast<double>(tiles(groups, target.compute_units)) * tiling.rows *
                           tiling.columns * tiling.depth;
  const int64_t slabs = tiles(tiles(work.depth, tiling.depth), tiling.splits);
  const double time = std::max(slab_work / candidate.rate, candidate.latency) *
                      static_cast<double>(slabs + candidate.edge);
  if (tiling.splits == 1) return time;
  const auto results = static_cast<double>(work.batch * work.rows * work.columns);
  return time + kExtraDispatch +
         8.0 * tiling.splits * results / (kBytesPerMicrosecond * target.compute_units);
}

}  // namespace

Drain choose_drain(const Tiling& tiling, const Target& target) {
  const auto resident = [&](Drain drain) {
    return target.resident_groups(workgroup_bytes(tiling, target, drain));
  };
  const int across = tiling.part_columns / target.matrix_tile;
  for (int fragments = std::min(across, 4); fragments > 0; --fragments) {
    const Drain padded{fragments, 1};
    if (across % fragments == 0 && resident(padded) == resident({})) return padded;
  }
  return {};
}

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
  return best;
}

}  // namespace fuselage
