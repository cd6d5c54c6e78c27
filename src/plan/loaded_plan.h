// A plan with its pipelines compiled and its constants on the GPU.
#pragma once

#include "plan/plan.h"

namespace fuselage {

struct LoadedPlan {
  Plan plan;
  std::vector<gpu::PipelinePtr> pipelines;  // per step
  std::vector<gpu::BufferPtr> constants;    // null unless resident
};

// Constants by key. The plans that read one keep it alive, and share it.
using ConstantCache = HashMap<std::weak_ptr<gpu::Buffer>>;

std::shared_ptr<const LoadedPlan> load_plan(Plan plan, gpu::Device& device, const Target& target,
                                            bool checked, ConstantCache& cache);

gpu::Binding window_of(const gpu::Buffer& buffer, int window, const Target& target);
// A dispatch of `groups` workgroups, folded into two dimensions as `group_index` expects.
gpu::Command dispatch_of(const gpu::Pipeline& pipeline, const gpu::BindGroup& bindings,
                         int64_t groups);

}  // namespace fuselage
