#include "select/tiling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace fuselage {
namespace {

constexpr int64_t kSplitCounts[] = {1, 2, 3, 4, 6, 8, 12, 16};
constexpr int64_t kMostVaryingSplits = 8;
constexpr int kManyProducts = 12;
constexpr double kLongestMicroseconds = 1000;  // beyond this the best tile no longer changes

ProductWork typical_work(const ProductSizes& sizes) {
  return {sizes.batch.typical(), sizes.rows.typical(), sizes.columns.typical(),
          sizes.depth.typical()};
}

double microseconds(const TileCandidate& tile, const ProductWork& work, int64_t splits,
                    const Selector& s) {
  // Such a tile's reads of the left operand are wasteful, which is cheap only if they are not
  // repeated.
  const Tiling& t = tile.tiling;
  const bool wasteful = t.form == TileForm::Direct && !t.shares_rows() && work.columns > t.columns;
  return tile.microseconds(work, splits, s.target.compute_units, s.rates) * (wasteful ? 1.5 : 1);
}

size_t pick_tile(const std::vector<TileCandidate>& tiles, size_t preferred, Selector& s) {
  std::vector<std::string> names;
  for (const TileCandidate& tile : tiles) names.push_back(tile.tiling.text());
  return s.position("product.tile", std::move(names), preferred);
}

// What a tile must save in each run, in microseconds, to repay a pipeline that is slow to compile.
double price_of(const Tiling& tiling) {
  if (tiling.form == TileForm::Thirds) return 1.5;
  return tiling.matrix_units() && tiling.part_rows * tiling.part_columns > 64 * 32 ? 0.8 : 0;
}

TileChoice for_fixed_sizes(const ProductSizes& sizes, const std::vector<TileCandidate>& tiles,
                           Selector& s) {
  const ProductWork work = typical_work(sizes);
  const auto possible_splits = [&](const Tiling& tiling) {
    std::vector<int64_t> counts;
    for (const int64_t count : kSplitCounts) {
      if ((count - 1) * tiling.depth < work.depth) counts.push_back(count);
    }
    return counts;
  };
  std::vector<std::pair<double, int64_t>> best;  // for each tile: a time, and its splits
  for (const TileCandidate& tile : tiles) {
    best.emplace_back(1e300, 1);
    for (const int64_t splits : possible_splits(tile.tiling))
      best.back() = std::min(best.back(),
                             {microseconds(tile, work, splits, s) + price_of(tile.tiling), splits});
  }
  const auto quickest = std::ranges::min_element(best, {}, &std::pair<double, int64_t>::first);
  const size_t at = pick_tile(tiles, quickest - best.begin(), s);
  const int64_t splits =
      s.number("product.splits", possible_splits(tiles[at].tiling), best[at].second);
  return {1, tiles[at].tiling, splits, splits, sizes};
}

// As many as fill the GPU, with two slabs or more each.
Dim varying_splits(const ProductSizes& sizes, const TileCandidate& tile, const Target& target) {
  const Tiling& t = tile.tiling;
  const Dim groups =
      sizes.batch * ceil_div(sizes.rows, t.rows) * ceil_div(sizes.columns, t.columns);
  const Dim most = least(sizes.depth / (2 * t.depth), kMostVaryingSplits);
  return greatest(least(target.compute_units * std::min(tile.speed.resident, 2) / groups, most), 1);
}

// The sizes that vary grow together, so that their product is `measure`.
ProductSizes sizes_at(const ProductSizes& sizes, double measure) {
  std::array dims = {sizes.batch, sizes.rows, sizes.columns, sizes.depth};
  double varying = 0;
  for (const Dim& dim : dims) {
    if (dim.is_constant()) continue;
    measure /= static_cast<double>(dim.typical());
    ++varying;
  }
  for (Dim& dim : dims) {
    if (!dim.is_constant())
      dim = std::max<int64_t>(
          1, std::llround(static_cast<double>(dim.typical()) * std::pow(measure, 1 / varying)));
  }
  return {dims[0], dims[1], dims[2], dims[3]};
}

// An option for each row of `regrets`, so that their sum and a price for each change is least.
std::vector<size_t> cheapest_path(const std::vector<std::vector<double>>& regrets,
                                  const std::vector<double>& prices) {
  std::vector<std::vector<double>> totals = regrets;
  const auto best_of = [&](size_t rung) { return std::ranges::min_element(totals[rung]); };
  for (size_t rung = 0; rung < totals.size(); ++rung) {
    const double before = rung == 0 ? 0 : *best_of(rung - 1);
    for (size_t option = 0; option < prices.size(); ++option)
      totals[rung][option] +=
          std::min(before + prices[option], rung == 0 ? 1e300 : totals[rung - 1][option]);
  }
  std::vector<size_t> path(totals.size());
  for (size_t rung = totals.size(); rung-- > 0;) {
    const bool stays = rung + 1 < path.size() &&
                       totals[rung][path[rung + 1]] <= *best_of(rung) + prices[path[rung + 1]];
    path[rung] = stays ? path[rung + 1] : best_of(rung) - totals[rung].begin();
  }
  return path;
}

// Tries a ladder of sizes. Option 2 * t is tile t whole, and the next is that tile in splits.
std::vector<TileChoice> for_varying_sizes(const ProductSizes& sizes, const Dim& measure,
                                          int64_t smallest, const std::vector<TileCandidate>& tiles,
                                          Selector& s) {
  const double dispatch = 1.2 * s.rates.dispatch;
  std::vector<double> rungs;
  std::vector<std::vector<double>> regrets;
  for (double rung = std::max(8.0, static_cast<double>(smallest)), best = 0;
       best < kLongestMicroseconds && rung < 1e12; rung *= std::numbers::sqrt2) {
    if ((measure - std::llround(rung * 2)).surely_non_negative()) continue;
    const ProductSizes trial = sizes_at(sizes, rung);
    std::vector<double> times;
    for (const TileCandidate& tile : tiles) {
      const int64_t splits = varying_splits(trial, tile, s.target).hint();
      times.push_back(microseconds(tile, typical_work(trial), 1, s));
      times.push_back(splits > 1 ? microseconds(tile, typical_work(trial), splits, s)
                                 : 2 * times.back() + dispatch);
    }
    best = std::ranges::min(times);
    for (double& time : times) time = (time - best) / (best + dispatch);
    rungs.push_back(rung);
    regrets.push_back(std::move(times));
  }
  // A network with many different products can afford fewer variants of each.
  const double price =
      std::clamp(static_cast<double>(s.distinct_products) / kManyProducts, 0.4, 3.0);
  std::vector<double> prices;
  for (size_t option = 0; option < 2 * tiles.size(); ++option)
    prices.push_back(option % 2 == 0 ? price : 1.3 * price);
  const std::vector<size_t> path = cheapest_path(regrets, prices);

  std::vector<TileChoice> choices;
  Dim reached = 1;
  for (size_t rung = 0; rung < path.size(); ++rung) {
    const bool last = rung + 1 == path.size();
    if (!last && path[rung + 1] == path[rung]) continue;
    const int64_t limit = std::llround(rungs[rung] * std::sqrt(std::numbers::sqrt2));
    const Dim beyond = last ? 0 : at_least(measure, limit + 1);
    const TileCandidate& tile = tiles[pick_tile(tiles, path[rung] / 2, s)];
    TileChoice choice{reached - beyond, tile.tiling, 1, 1, sizes};
    choice.tiling.always_masked = s.flag("product.masked", s.distinct_products > kManyProducts);
    if (s.flag("product.split", path[rung] % 2 == 1)) {
      // Its partial results must not count against the device's limits at sizes that do not use it.
      Dim& bounded = sizes.rows.is_constant() ? choice.sizes.batch : choice.sizes.rows;
      if (!last && !bounded.is_constant()) bounded = least(bounded, limit);
      choice.splits = varying_splits(choice.sizes, tile, s.target);
      const int64_t slabs =
          sizes.depth.is_constant() ? sizes.depth.hint() / tile.tiling.depth : INT32_MAX;
      choice.most_splits = std::min(slabs / 2, kMostVaryingSplits);
    }
    choices.push_back(choice);
    reached = beyond;
  }
  return choices;
}

}  // namespace

std::vector<TileChoice> choose_tiles(const ProductSizes& sizes, TermKind terms, int64_t fewest_rows,
                                     Selector& s) {
  std::vector<TileCandidate> tiles = tile_candidates(terms, s.target, s.rates);
  if (s.rates.tiles.empty() && s.is_forced("product.rates", "reversed")) {
    for (size_t at = 0; at < tiles.size() / 2; ++at)
      std::swap(tiles[at].speed, tiles[tiles.size() - 1 - at].speed);
  }
  Dim measure = 1;
  for (const Dim& dim : {sizes.batch, sizes.rows, sizes.columns, sizes.depth})
    measure = dim.is_constant() ? measure : measure * dim;
  if (measure.is_constant()) return {for_fixed_sizes(sizes, tiles, s)};
  return for_varying_sizes(sizes, measure, sizes.rows.is_constant() ? 0 : fewest_rows, tiles, s);
}

}  // namespace fuselage
