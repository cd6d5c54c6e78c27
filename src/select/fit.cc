#include "select/fit.h"

#include <algorithm>
#include <cmath>

namespace fuselage {
namespace {

constexpr int kMostResident = 6;
// Where latency explains the times as well, this keeps the rate near one that was seen.
constexpr double kMostHiddenRate = 4;
constexpr int kMostComputeUnits = 320;

struct Fit {
  double error = 1e300;
  TileRate speed{};
};

// Changes one number at a time, by ever smaller factors, for as long as that helps.
Fit descend(const TileTimings& timings, double overhead, int compute_units, TileRate start) {
  const Rates unused;
  const auto judge = [&](const TileRate& speed) {
    double error = 0;
    for (const auto& [work, time] : timings.microseconds) {
      const double modelled =
          TileCandidate{timings.tiling, speed}.microseconds(work, 1, compute_units, unused);
      error += std::pow(std::log((modelled + overhead) / time), 2);
    }
    return Fit{error, speed};
  };
  Fit best = judge(start);
  for (double factor = 2; factor > 1.01;) {
    const double before = best.error;
    for (const auto number : {&TileRate::rate, &TileRate::latency, &TileRate::edge}) {
      for (const double change : {factor, 1 / factor}) {
        TileRate changed = best.speed;
        changed.*number *= change;
        if (changed.rate > kMostHiddenRate * start.rate) continue;
        if (const Fit tried = judge(changed); tried.error < best.error) best = tried;
      }
    }
    if (best.error > before * 0.99 - 1e-6) factor = std::sqrt(factor);
  }
  return best;
}

Fit fit_tile(const TileTimings& timings, double overhead, int compute_units) {
  double rate = 0;
  double latency = 1e300;
  for (const auto& [work, time] : timings.microseconds) {
    const auto terms = static_cast<double>(work.batch * work.rows * work.columns * work.depth);
    rate = std::max(rate, terms / time / compute_units);
    latency =
        std::min(latency, time / (1 + static_cast<double>(work.depth) / timings.tiling.depth));
  }
  Fit best;
  for (int resident = 1; resident <= kMostResident; ++resident) {
    const Fit fit = descend(timings, overhead, compute_units, {resident, rate, latency, 1});
    if (fit.error < best.error) best = fit;
  }
  return best;
}

// Time stays level as workgroups are added until each unit has one, which shows their number.
int fit_compute_units(std::span<const TileTimings> timings, double overhead) {
  std::pair<double, int> best{1e300, 1};
  for (int units = 1; units <= kMostComputeUnits; units += 1 + units / 16) {
    double error = 0;
    for (size_t at = 0; at < timings.size(); at += 3)
      error += fit_tile(timings[at], overhead, units).error;
    best = std::min(best, {error, units});
  }
  return best.second;
}

}  // namespace

Rates fit_rates(std::span<const TileTimings> timings, double overhead, int compute_units) {
  Rates rates{compute_units > 0 ? compute_units : fit_compute_units(timings, overhead)};
  double quickest[2] = {};  // plain, and on matrix units
  for (const TileTimings& tile : timings) {
    const TileRate speed = fit_tile(tile, overhead, rates.compute_units).speed;
    rates.tiles[tile.tiling.text()] = speed;
    for (const auto& [work, time] : tile.microseconds) {
      double& peak = quickest[tile.tiling.matrix_units() ? 1 : 0];
      peak = std::max(peak, static_cast<double>(work.rows * work.columns * work.depth) / time);
    }
  }
  // Some drivers only emulate them.
  rates.matrix_units_pay = quickest[1] > quickest[0];
  return rates;
}

}  // namespace fuselage
