#include "runtime/tuning.h"

#include <algorithm>
#include <chrono>
#include <deque>

#include "base/parallel.h"
#include "runtime/experiment.h"
#include "select/fit.h"

namespace fuselage {
namespace {

constexpr int kRounds = 3;  // the least time counts, since clocks ramp up and others use the GPU
constexpr std::chrono::milliseconds kWarmUp(500);
constexpr size_t kTuningThreads = 16;
constexpr size_t kFewestSizes = 3;
constexpr int64_t kFewestRows = 16;
constexpr int64_t kMostRows = 16384;
// Tiles for few rows fill the GPU with columns.
constexpr int64_t kStreamingColumns = 4096;
constexpr double kLongEnough = 3000;  // microseconds

// A deep product shows a tile's rate and latency, and a shallow one what its edges cost.
struct ProductTrial {
  ProductTrial(const std::shared_ptr<gpu::Device>& device, const Target& target,
               const Tiling& tiling, int64_t columns)
      : experiment(device, {.compiler = {.target = target,
                                         .forced = {{"product", "tiles"},
                                                    {"product.tile", tiling.text()},
                                                    {"product.split", "0"}}},
                            .profile = true}),
        timings{tiling},
        columns(columns),
        most_rows(streams_weights(tiling) ? kMostStreamingRows : kMostRows),
        depths{std::min<int64_t>(2 * columns, 1024), std::min<int64_t>(columns / 4, 128)} {
    const DType dtype = tiling.takes_halves() ? DType::F16 : DType::F32;
    for (const int64_t depth : depths) {
      const int a = experiment.input(dtype, {1, -1, depth});
      const std::vector<std::byte> zeros(byte_size(dtype, depth * columns));
      const int b = experiment.weight(dtype, {depth, columns}, zeros);
      experiment.output(
          experiment.add({.name = std::to_string(depth), .op = "MatMul", .version = 13}, {a, b}));
    }
  }

  // The first round goes on until the products take long enough; later ones repeat its sizes.
  void time_round() {
    auto& times = timings.microseconds;
    const bool first = times.empty();
    size_t at = 0;
    for (int64_t rows = kFewestRows; rows <= most_rows && (first || at < times.size());
         rows = rows * 7 / 5) {
      const std::vector<ProfiledDispatch> profile = experiment.time(rows);
      for (const int64_t depth : depths) {
        double time = 0;
        for (const ProfiledDispatch& dispatch : profile)
          time += dispatch.nodes.at(0) == std::to_string(depth) ? dispatch.nanoseconds / 1e3 : 0;
        if (first) times.emplace_back(ProductWork{1, rows, columns, depth}, 1e300);
        times[at].second = std::min(times[at].second, std::max(time, 0.1));
        ++at;
      }
      if (first && at >= kFewestSizes * depths.size() &&
          times[at - depths.size()].second > kLongEnough)
        break;
    }
  }

  Experiment experiment;
  TileTimings timings;
  int64_t columns;
  int64_t most_rows;
  std::array<int64_t, 2> depths;
};

// An idle GPU slows its clock several times over, and the trials alone leave it mostly idle.
void keep_busy(ProductTrial& ballast, std::chrono::milliseconds duration) {
  const int64_t rows = ballast.timings.microseconds.back().first.rows;
  const auto end = std::chrono::steady_clock::now() + duration;
  while (std::chrono::steady_clock::now() < end) ballast.experiment.time(rows);
}

double least_microseconds(Experiment& experiment, int64_t size) {
  double least = 1e300;
  for (int round = 0; round < 2 * kRounds; ++round)
    least = std::min(least, experiment.time(size).at(0).nanoseconds / 1e3);
  return std::max(least, 0.1);
}

std::vector<Tiling> all_tilings(const Target& target) {
  std::vector<Tiling> tilings;
  for (const TermKind terms : {TermKind::ManyFloats, TermKind::ArrangedHalves}) {
    for (const TileCandidate& tile : tile_candidates(terms, target, {})) {
      if (tile.tiling.takes_halves() == (terms == TermKind::ArrangedHalves))
        tilings.push_back(tile.tiling);
    }
  }
  return tilings;
}

Rates measure_rates(const std::shared_ptr<gpu::Device>& device, const Target& target) {
  // A software adapter would take minutes over sizes that a GPU needs to show its speed.
  const bool software = target.unit_pace < Target().unit_pace;
  const int64_t columns = software ? 128 : 512;
  std::deque<ProductTrial> trials;
  for (const Tiling& tiling : all_tilings(target))
    trials.emplace_back(device, target, tiling,
                        streams_weights(tiling) && !software ? kStreamingColumns : columns);
  in_parallel(trials.size(), kTuningThreads,
              [&] { return [&](size_t at) { trials[at].experiment.time(kFewestRows); }; });
  trials.front().time_round();
  if (!software) keep_busy(trials.front(), kWarmUp);
  for (int round = 0; round < kRounds; ++round) {
    for (ProductTrial& trial : trials) {
      if (!software) keep_busy(trials.front(), kWarmUp / 25);
      trial.time_round();
    }
  }
  std::vector<TileTimings> timings;
  for (const ProductTrial& trial : trials) timings.push_back(trial.timings);

  Experiment copy(device, {.compiler = {target}, .profile = true});
  copy.output(copy.add({.op = "Neg", .version = 13}, {copy.input(DType::F32, {-1, columns})}));
  const double overhead = least_microseconds(copy, 1);
  const int64_t rows = 16 * columns;
  const double streaming = std::max(least_microseconds(copy, rows) - overhead, overhead);

  Rates rates = fit_rates(timings, overhead, target.units_guessed ? 0 : target.compute_units);
  rates.dispatch = overhead / 2;  // the rest is for its timestamps
  rates.unit_bytes = 8.0 * static_cast<double>(rows * columns) / streaming / rates.compute_units;
  return rates;
}

}  // namespace

void apply_tuning(Tuning tuning, const std::shared_ptr<gpu::Device>& device,
                  CompilerOptions& compiler) {
  if (tuning == Tuning::Never) return;
  // Only what decides which tiles there are, so that other options find the same rates.
  Hash subject = Hash().add("rates");
  for (const Tiling& tiling : all_tilings(compiler.target)) subject.add(tiling.text());
  std::optional<Rates> rates;
  if (tuning != Tuning::Again) rates = Rates::parse(device->findings().recall(subject));
  if (!rates && tuning != Tuning::IfStored) {
    Target target = compiler.target;
    target.f16_products = false;
    rates = measure_rates(device, target);
    device->findings().remember(subject, rates->text());
    device->trim();
  }
  if (!rates) return;
  compiler.rates = *rates;
  compiler.target.compute_units = rates->compute_units;
  if (!rates->matrix_units_pay) compiler.target.matrix_tile = 0;
}

}  // namespace fuselage
