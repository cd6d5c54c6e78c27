#include "select/tiles.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/fragments.h"

namespace fuselage {
namespace {

// The rates are an H200's. On a device that is not tuned, what matters is only how they compare.
constexpr TileCandidate kMatrixCandidates[] = {
    {{TileForm::Matrix, 128, 128, 64, 64, 64, 1, 2}, {2, 1560e3, 0.87, 5.2}},
    {{TileForm::Matrix, 128, 128, 32, 64, 64, 1, 4}, {2, 1640e3, 0.56, 10}},
    {{TileForm::Matrix, 128, 128, 64, 64, 32, 1, 1}, {1, 1870e3, 0.7, 6.2}},
    {{TileForm::Matrix, 128, 96, 64, 64, 48, 1, 3}, {2, 1690e3, 1.02, 4.6}},
    {{TileForm::Matrix, 96, 96, 64, 48, 48, 1, 3}, {2, 1260e3, 0.77, 4.5}},
    {{TileForm::Matrix, 128, 64, 64, 32, 32, 1, 2}, {2, 1150e3, 0.58, 3.8}},
    {{TileForm::Matrix, 128, 64, 32, 64, 32, 1, 2}, {3, 1240e3, 0.48, 8.2}},
    {{TileForm::Matrix, 128, 32, 64, 32, 32, 1, 2}, {3, 940e3, 0.78, 2.6}},
    {{TileForm::Matrix, 64, 64, 128, 32, 32, 1, 2}, {2, 950e3, 0.71, 1.8}},
    {{TileForm::Matrix, 64, 64, 64, 32, 32, 1, 2}, {3, 1040e3, 0.56, 3.2}},
    {{TileForm::Matrix, 32, 32, 256, 16, 16, 1, 1}, {2, 450e3, 0.75, 0.9}},
    {{TileForm::Matrix, 32, 32, 128, 16, 16, 1, 1}, {4, 480e3, 0.54, 1.4}},
};
constexpr TileCandidate kDirectCandidates[] = {
    {{TileForm::Direct, 128, 256, 64, 128, 32}, {1, 1760e3, 0.5, 2.1}},
    {{TileForm::Direct, 112, 256, 64, 112, 32}, {1, 2000e3, 0.55, 2.6}},
    {{TileForm::Direct, 96, 256, 64, 96, 32}, {1, 2100e3, 0.6, 2.4}},
    {{TileForm::Direct, 80, 256, 64, 80, 32}, {1, 1850e3, 0.67, 2.2}},
    {{TileForm::Direct, 96, 128, 64, 96, 32}, {2, 1500e3, 0.47, 3.1}},
    {{TileForm::Direct, 128, 128, 64, 128, 32}, {2, 1600e3, 1.0, 3}},
    {{TileForm::Direct, 128, 64, 64, 32, 64}, {2, 1250e3, 0.47, 2.6}},
    {{TileForm::Direct, 256, 32, 64, 64, 32}, {2, 1100e3, 0.6, 2.9}},
    {{TileForm::Direct, 64, 128, 128, 64, 32}, {2, 1400e3, 1.07, 2.2}},
    {{TileForm::Direct, 64, 64, 128, 64, 16}, {4, 900e3, 0.7, 1.6}},
    {{TileForm::Direct, 32, 128, 128, 32, 32}, {4, 950e3, 0.66, 1.6}},
    {{TileForm::Direct, 32, 64, 256, 32, 16}, {2, 780e3, 1.2, 0.4}},
    {{TileForm::Direct, 16, 64, 256, 16, 16}, {2, 675e3, 0.85, 0.4}},
};
constexpr TileCandidate kThirdsCandidates[] = {
    {{TileForm::Thirds, 64, 128, 32, 64, 32}, {2, 267e3, 0.98, 2.4}},
    {{TileForm::Thirds, 128, 64, 32, 64, 32}, {2, 244e3, 1.37, 2.7}},
    {{TileForm::Thirds, 64, 64, 32, 64, 16}, {3, 210e3, 0.83, 1.8}},
};
// Slabs of 32 make the largest tile 3% faster, but take twice as long to compile.
constexpr TileCandidate kPlainCandidates[] = {
    {{TileForm::Plain, 64, 128, 16, 8, 8, 1}, {4, 187e3, 1.45, 2.2}},
    {{TileForm::Plain, 128, 64, 16, 8, 8, 1}, {3, 185e3, 1.45, 2.2}},
    {{TileForm::Plain, 64, 64, 32, 8, 4, 1}, {5, 176e3, 1.32, 2.2}},
    {{TileForm::Plain, 128, 32, 16, 8, 4, 1}, {5, 150e3, 0.95, 2.2}},
    {{TileForm::Plain, 64, 64, 16, 4, 4, 1}, {3, 129e3, 0.55, 1}},
    {{TileForm::Plain, 32, 64, 32, 4, 4, 2}, {3, 102e3, 0.47, 0.5}},
    {{TileForm::Plain, 32, 32, 32, 4, 4, 4}, {3, 131e3, 0.55, 0.9}},
    {{TileForm::Plain, 64, 16, 32, 4, 4, 4}, {3, 73e3, 0.6, 0.3}},
    {{TileForm::Plain, 16, 32, 64, 4, 4, 4}, {5, 66e3, 0.9, 0.4}},
};
// With more, a thread gets too few registers for its sums.
constexpr int kMaxProductThreads = 512;

int64_t tiles(int64_t size, int64_t tile) { return (size + tile - 1) / tile; }

// Each row of tiles reads all the weights, and low tiles are too many for that to stay hidden.
double rereading(const Tiling& tiling, const ProductWork& work) {
  return streams_weights(tiling) && work.batch * work.rows > kMostStreamingRows ? 2 : 1;
}

// More subgroups share the tile, until each thread has registers for its sums.
void share_out_sums(Tiling& tiling, const Target& target) {
  const auto can_halve = [&](int size) { return size % (2 * target.matrix_tile) == 0; };
  while (tiling.part_rows * tiling.part_columns > target.max_matrix_sums * target.subgroup_size) {
    const bool rows = can_halve(tiling.part_rows);
    const bool columns = can_halve(tiling.part_columns);
    if (!rows && !columns) break;
    (rows && (!columns || tiling.part_rows >= tiling.part_columns) ? tiling.part_rows
                                                                   : tiling.part_columns) /= 2;
  }
  tiling.drained = std::gcd(tiling.drained, tiling.part_columns / target.matrix_tile);
}

Tiling fit(Tiling tiling, const Target& target) {
  if (tiling.open_fragments()) {
    const int shrinkage = kFragmentColumns / fragment_rows(target);
    tiling.part_rows /= shrinkage;
    tiling.rows = std::max(tiling.rows / shrinkage, 8);
    if (target.fragments == Fragments::Imitated &&
        tiling.workgroup_bytes(target) > target.max_workgroup_bytes)
      tiling.rows = tiling.part_rows;
    return tiling;
  }
  if (tiling.matrix_units() && target.matrix_tile < 16)
    tiling.depth = std::clamp(tiling.depth / 2, 16, 32);
  // With narrow subgroups, more of them keep each one's share of fragments.
  if (tiling.matrix_units() && target.matrix_tile < 16 && target.subgroup_size < 32) {
    tiling.part_rows /= 2;
    tiling.part_columns = std::max(tiling.part_columns / 2, 8);
    while (tiling.threads(target) > target.max_workgroup_threads) tiling.part_rows *= 2;
  }
  if (tiling.matrix_units()) share_out_sums(tiling, target);
  const auto too_large = [&] {
    return tiling.workgroup_bytes(target) > target.max_workgroup_bytes;
  };
  if (too_large()) tiling.drained = 1;
  while (too_large() && tiling.matrix_units() && tiling.depth > 32) tiling.depth /= 2;
  return tiling;
}

}  // namespace

double TileCandidate::microseconds(const ProductWork& work, int64_t splits, int compute_units,
                                   const Rates& rates) const {
  const int64_t groups =
      work.batch * tiles(work.rows, tiling.rows) * tiles(work.columns, tiling.columns) * splits;
  const double busy = tiling.rows * tiling.columns * tiling.depth / speed.rate;
  // Workgroups that share a compute unit hide each other's latency, though never all of it.
  const auto slab_time = [&](int64_t sharing) {
    return sharing == 0 ? 0 : std::hypot(speed.latency, static_cast<double>(sharing) * busy);
  };
  const int64_t waves = tiles(groups, compute_units) / speed.resident;
  const int64_t rest = tiles(groups, compute_units) % speed.resident;
  const int64_t slabs = tiles(tiles(work.depth, tiling.depth), splits);
  const double time = (static_cast<double>(waves) * slab_time(speed.resident) + slab_time(rest)) *
                      (static_cast<double>(slabs) + speed.edge) * rereading(tiling, work);
  if (splits == 1) return time;
  const auto results = static_cast<double>(work.batch * work.rows * work.columns);
  return time + rates.dispatch +
         4.0 * static_cast<double>(splits) * results / (rates.unit_bytes * compute_units);
}

std::vector<TileCandidate> tile_candidates(TermKind terms, const Target& target,
                                           const Rates& rates) {
  std::vector<TileCandidate> fitting;
  const auto offer = [&](std::span<const TileCandidate> candidates) {
    for (TileCandidate candidate : candidates) {
      const Tiling& tiling = candidate.tiling = fit(candidate.tiling, target);
      if (const auto tuned = rates.tiles.find(tiling.text()); tuned != rates.tiles.end())
        candidate.speed = tuned->second;
      const bool spills =
          tiling.matrix_units() &&
          tiling.part_rows * tiling.part_columns > target.max_matrix_sums * target.subgroup_size;
      if (!spills && tiling.workgroup_bytes(target) <= target.max_workgroup_bytes &&
          tiling.threads(target) <= std::min(target.max_workgroup_threads, kMaxProductThreads)) {
        fitting.push_back(candidate);
      }
    }
  };
  if ((terms == TermKind::Halves || terms == TermKind::ArrangedHalves) && target.matrix_tile > 0) {
    offer(kMatrixCandidates);
    if (target.has_open_fragments() && terms == TermKind::ArrangedHalves) offer(kDirectCandidates);
  }
  if (fitting.empty()) offer(kPlainCandidates);
  if (terms == TermKind::ManyFloats && target.has_open_fragments() && target.bfloat16_thirds)
    offer(kThirdsCandidates);
  return fitting;
}

}  // namespace fuselage
