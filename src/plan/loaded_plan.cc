#include "plan/loaded_plan.h"

#include <future>

namespace fuselage {
namespace {

std::unordered_map<int, int> find_copies(const Plan& plan) {
  std::unordered_map<int, int> copied_to;
  for (const Step& step : plan.steps) {
    const Place& target = step.bindings.back();
    const int output = step.plain_copy && target.kind == Place::Kind::Output ? target.index : -1;
    for (const Place& place : step.bindings) {
      if (place.kind != Place::Kind::Input) continue;
      int& known = copied_to.try_emplace(place.index, output).first->second;
      if (known != output) known = -1;
    }
  }
  return copied_to;
}

}  // namespace

std::shared_ptr<const LoadedPlan> load_plan(Plan plan, gpu::Device& device, const Target& target,
                                            bool checked, ConstantCache& cache) {
  auto loaded = std::make_shared<LoadedPlan>();
  loaded->plan = std::move(plan);
  loaded->copied_to = find_copies(loaded->plan);
  ConstantLoader constants(loaded->plan.constants, device, target, cache);
  std::vector<gpu::PipelineSource> sources;
  for (Step& step : loaded->plan.steps) sources.push_back(std::move(step.source));
  // The pipelines compile while the weights go up.
  auto pipelines = std::async(constants.has_work() ? std::launch::async : std::launch::deferred,
                              [&] { return device.compile(sources, checked); });
  loaded->constants = constants.load(checked);
  loaded->pipelines = pipelines.get();
  return loaded;
}

}  // namespace fuselage
