#include "select/fit.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace fuselage {
namespace {

constexpr double kOverhead = 6;

// A GPU that is nothing like the one whose rates selection starts from.
struct Imagined {
  explicit Imagined(int units) : units(units) {
    std::mt19937 random(units);
    const auto between = [&](double low, double high) {
      return low + (high - low) * static_cast<double>(random() % 1000) / 1000;
    };
    for (TileCandidate& tile : tiles)
      tile.speed = {static_cast<int>(between(1, 5)), between(2e4, 2e5), between(0.5, 4),
                    between(0.5, 5)};
    for (const TileCandidate& tile : tiles) {
      TileTimings& own = timings.emplace_back(TileTimings{tile.tiling});
      for (int64_t rows = 16; rows < 16384; rows = rows * 7 / 5) {
        for (const int64_t depth : {1024, 128}) {
          const ProductWork work{1, rows, 512, depth};
          own.microseconds.emplace_back(work, (time(tile, work) + kOverhead) * between(0.98, 1.02));
        }
      }
    }
  }

  double time(const TileCandidate& tile, const ProductWork& work) const {
    return tile.microseconds(work, 1, units, {});
  }

  int units;
  std::vector<TileCandidate> tiles = tile_candidates(TermKind::Plain, {}, {});
  std::vector<TileTimings> timings;
};

TEST(Fit, RecoversTheQuickestTileOfAnUnknownDevice) {
  const Imagined device(24);
  const Rates rates =
      Rates::parse(fit_rates(device.timings, kOverhead, 0).text()).value_or(Rates());
  ASSERT_NEAR(rates.compute_units, device.units, 2);
  const std::vector<TileCandidate> tuned = tile_candidates(TermKind::Plain, {}, rates);
  for (const ProductWork& work : {ProductWork{1, 50, 300, 700},
                                  {12, 128, 64, 64},
                                  {1, 3000, 2000, 2000},
                                  {1, 9000, 40, 300}}) {
    const auto chosen = std::ranges::min_element(tuned, {}, [&](const TileCandidate& tile) {
      return tile.microseconds(work, 1, rates.compute_units, rates);
    });
    double best = 1e300;
    for (const TileCandidate& tile : device.tiles) best = std::min(best, device.time(tile, work));
    EXPECT_LT(device.time(device.tiles[chosen - tuned.begin()], work), 1.1 * best);
  }
}

TEST(Fit, RatesThatAreCutShortAreRefused) {
  const std::string text = Rates{.compute_units = 4, .tiles = {{"a tile", {1, 2, 3, 4}}}}.text();
  EXPECT_EQ(Rates::parse(text).value_or(Rates()).tiles.at("a tile").edge, 4);
  EXPECT_FALSE(Rates::parse(text.substr(0, text.find('\n'))));
  EXPECT_FALSE(Rates::parse(""));
}

}  // namespace
}  // namespace fuselage
