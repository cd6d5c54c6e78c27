#include "runtime/loaded_plan.h"

#include <future>
#include <map>

namespace fuselage {
namespace {

std::unordered_map<int, int> find_copies(const Plan& plan) {
  std::unordered_map<int, int> copied_to;
  for (const Step& step : plan.steps) {
    const Resource& target = step.bindings.back();
    const int output = step.plain_copy && target.kind == Resource::Kind::Output ? target.index : -1;
    for (const Resource& resource : step.bindings) {
      if (resource.kind != Resource::Kind::Input) continue;
      int& known = copied_to.try_emplace(resource.index, output).first->second;
      if (known != output) known = -1;
    }
  }
  return copied_to;
}

}  // namespace

LoadedPlanPtr load_plan(Plan plan, const LoadContext& context) {
  auto loaded = std::make_shared<LoadedPlan>();
  loaded->copied_to = find_copies(plan);
  ConstantLoader constants(plan, context);
  std::map<int, size_t> position;  // of the shaders that steps run, among `sources`
  std::vector<gpu::PipelineSource> sources;
  for (const Step& step : plan.steps) {
    if (position.try_emplace(step.shader, sources.size()).second)
      sources.push_back(plan.shaders[step.shader]);
  }
  // The pipelines compile while the weights go up.
  auto compiling =
      std::async(constants.has_work() ? std::launch::async : std::launch::deferred,
                 [&] { return context.device->compile(sources, context.checked_shaders); });
  loaded->constants = constants.load();
  const std::vector<gpu::PipelinePtr> pipelines = compiling.get();
  loaded->pipelines.resize(plan.shaders.size());
  for (const auto& [shader, at] : position) loaded->pipelines[shader] = pipelines[at];
  plan.shaders = {};
  loaded->plan = std::move(plan);
  return loaded;
}

}  // namespace fuselage
