#include "plan/plan_cache.h"

#include <fstream>

namespace fuselage {
namespace {

constexpr size_t kPlansPerStretch = 32;

bool matches(const Plan& plan, onnx::Tensors& tensors, std::vector<int64_t>& symbols) {
  symbols.clear();
  for (const onnx::Probe& probe : plan.probes) {
    if (probe.contents) {
      // Checked first, so that a tensor of another size is never read back.
      int64_t count = 1;
      for (const int64_t size : tensors.shape(probe.value)) count *= size;
      if (count != static_cast<int64_t>(probe.count)) return false;
    }
    const std::vector<int64_t>& values =
        probe.contents ? tensors.contents(probe.value) : tensors.shape(probe.value);
    if (values.size() != probe.count) return false;
    symbols.insert(symbols.end(), values.begin(), values.end());
  }
  return plan.env->holds(symbols);
}

}  // namespace

PlanCache::PlanCache(onnx::Model model, gpu::Device& device, const ProgramOptions& options,
                     ProgramCounters& counters)
    : tracer_(std::move(model), {options.rotary_cache_offset}),
      device_(device),
      options_(options),
      counters_(counters) {}

std::shared_ptr<const LoadedPlan> PlanCache::plan_for(size_t start, onnx::Tensors& tensors,
                                                      std::vector<int64_t>& symbols) {
  const std::scoped_lock lock(mutex_);
  auto& plans = plans_[start];
  for (auto plan = plans.begin(); plan != plans.end(); ++plan) {
    if (!matches((*plan)->plan, tensors, symbols)) continue;
    plans.splice(plans.begin(), plans, plan);
    return plans.front();
  }
  const bool dumps = !options_.dump_directory.empty();
  std::string graph_text;
  Plan plan = build_plan(*tracer_.trace(start, tensors, options_.target), tracer_, options_.fusion,
                         dumps ? &graph_text : nullptr);
  const int64_t number = counters_.plans_built++;
  if (dumps) dump(plan, graph_text, number);
  symbols = plan.env->values();
  plans.push_front(
      load_plan(std::move(plan), device_, options_.target, options_.checked_shaders, constants_));
  if (plans.size() > kPlansPerStretch) plans.pop_back();
  return plans.front();
}

void PlanCache::dump(const Plan& plan, const std::string& graph_text, int64_t number) const {
  const std::filesystem::path folder = options_.dump_directory / fmt::format("plan{}", number);
  std::filesystem::create_directories(folder);
  std::ofstream(folder / "graph.txt") << graph_text;
  std::ofstream(folder / "plan.txt") << text_of(plan, tracer_);
  for (size_t at = 0; at < plan.steps.size(); ++at) {
    std::ofstream(folder / fmt::format("step{}.wgsl", at)) << plan.steps[at].source.wgsl;
  }
}

}  // namespace fuselage
