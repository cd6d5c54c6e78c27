#include "runtime/plan_cache.h"

#include <algorithm>
#include <fstream>
#include <future>

#include "runtime/matrix_check.h"

namespace fuselage {
namespace {

constexpr size_t kPlansPerStretch = 32;

void dump(const Plan& plan, const Listing& listing, const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  std::ofstream(folder / "logical.txt") << listing.logical_graph;
  std::ofstream(folder / "choices.txt") << listing.choices;
  std::ofstream(folder / "graph.txt") << listing.graph;
  std::ofstream(folder / "plan.txt") << text_of(plan);
  for (size_t at = 0; at < plan.steps.size(); ++at)
    std::ofstream(folder / fmt::format("step{}.wgsl", at))
        << plan.shaders[plan.steps[at].shader].wgsl;
}

}  // namespace

PlanCache::PlanCache(onnx::Model model, std::shared_ptr<gpu::Device> device,
                     const ProgramOptions& options, ProgramCounters& counters)
    : tracer_(std::move(model), {options.rotary_cache_offset}),
      options_(options),
      compiler_(options.compiler),
      loading_(std::move(device), compiler_.target, weights_of(tracer_.model()),
               options.checked_shaders),
      counters_(counters) {}

Match PlanCache::find(size_t start, onnx::Tensors& tensors) {
  const std::scoped_lock lock(mutex_);
  auto& plans = plans_[start];
  Match match;
  const auto found = std::ranges::find_if(
      plans, [&](const LoadedPlanPtr& loaded) { return match.measure(loaded->plan, tensors); });
  if (found != plans.end()) {
    plans.splice(plans.begin(), plans, found);
  } else {
    LoadedPlanPtr built = build(start, tensors);
    require(match.measure(built->plan, tensors), "a size overflows 64 bits");
    plans.push_front(std::move(built));
    if (plans.size() > kPlansPerStretch) plans.pop_back();
  }
  match.loaded = plans.front();
  return match;
}

LoadedPlanPtr PlanCache::build(size_t start, onnx::Tensors& tensors) {
  const bool dumps = !options_.dump_directory.empty();
  Listing listing;
  Plan plan = compile(*tracer_.trace(start, tensors), compiler_, dumps ? &listing : nullptr);
  const int64_t number = counters_.plans_built++;
  if (dumps) dump(plan, listing, options_.dump_directory / fmt::format("plan{}", number));

  // The check compiles beside the plan's own pipelines, so it adds little time.
  std::future<bool> trusted;
  if (!options_.trust_matrix_units && std::ranges::any_of(plan.steps, &Step::matrix_units)) {
    trusted = std::async(std::launch::async, [&] {
      return loading_.device->trusts_matrix_units(
          [&] { return matrix_units_work(loading_.device, compiler_.target); });
    });
  }
  const auto rejected = [&] { return trusted.valid() && !trusted.get(); };
  try {
    auto loaded = load_plan(std::move(plan), loading_);
    if (!rejected()) return loaded;
  } catch (const Error&) {
    if (!rejected()) throw;
  }
  if (options_.warn)
    options_.warn("This driver's matrix units failed a check, so slower kernels are used.");
  compiler_.target.matrix_tile = 0;
  return build(start, tensors);
}

}  // namespace fuselage
