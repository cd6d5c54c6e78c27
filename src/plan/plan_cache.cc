#include "plan/plan_cache.h"

#include <algorithm>
#include <fstream>
#include <future>

#include "plan/matrix_check.h"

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

PlanCache::PlanCache(onnx::Model model, std::shared_ptr<gpu::Device> device,
                     const ProgramOptions& options, ProgramCounters& counters)
    : tracer_(std::move(model), {options.rotary_cache_offset}),
      device_(std::move(device)),
      options_(options),
      target_(options.target),
      counters_(counters) {
  target_.f16_products = options.f16_products;
}

std::shared_ptr<const LoadedPlan> PlanCache::plan_for(size_t start, onnx::Tensors& tensors,
                                                      std::vector<int64_t>& symbols) {
  const std::scoped_lock lock(mutex_);
  auto& plans = plans_[start];
  for (auto plan = plans.begin(); plan != plans.end(); ++plan) {
    if (!matches((*plan)->plan, tensors, symbols)) continue;
    plans.splice(plans.begin(), plans, plan);
    return plans.front();
  }
  plans.push_front(build(start, tensors));
  if (plans.size() > kPlansPerStretch) plans.pop_back();
  symbols = plans.front()->plan.env->values();
  return plans.front();
}

std::shared_ptr<const LoadedPlan> PlanCache::build(size_t start, onnx::Tensors& tensors) {
  const bool dumps = !options_.dump_directory.empty();
  std::string graph_text;
  Plan plan = build_plan(*tracer_.trace(start, tensors, target_), tracer_, options_.fusion,
                         dumps ? &graph_text : nullptr);
  const int64_t number = counters_.plans_built++;
  if (dumps) dump(plan, graph_text, number);

  // The check compiles beside the plan's own pipelines, so it adds little time.
  std::future<bool> trusted;
  if (!options_.trust_matrix_units && std::ranges::any_of(plan.steps, &Step::matrix_units)) {
    trusted = std::async(std::launch::async, [&] {
      return device_->trusts_matrix_units([&] { return matrix_units_work(device_, target_); });
    });
  }
  const auto rejected = [&] { return trusted.valid() && !trusted.get(); };
  try {
    auto loaded =
        load_plan(std::move(plan), *device_, target_, options_.checked_shaders, constants_);
    if (!rejected()) return loaded;
  } catch (const Error&) {
    if (!rejected()) throw;
  }
  if (options_.warn)
    options_.warn("This driver's matrix units failed a check, so slower kernels are used.");
  target_.matrix_tile = 0;
  return build(start, tensors);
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
