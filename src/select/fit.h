// Finds the rates under which the cost of tiles agrees best with timings.
#pragma once

#include <span>
#include <vector>

#include "select/tiles.h"

namespace fuselage {

struct TileTimings {
  Tiling tiling;
  std::vector<std::pair<ProductWork, double>> microseconds;  // of the dispatch alone
};

// `overhead` is the time of a dispatch that does nothing. `compute_units` is 0 if it is not known.
Rates fit_rates(std::span<const TileTimings> timings, double overhead, int compute_units);

}  // namespace fuselage
