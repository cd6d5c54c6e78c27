// A plan with its pipelines compiled and its constants on the GPU.
#pragma once

#include <unordered_map>

#include "plan/plan.h"

namespace fuselage {

struct LoadedPlan {
  Plan plan;
  std::vector<gpu::PipelinePtr> pipelines;  // per step
  std::vector<gpu::BufferPtr> constants;    // null unless resident
  // For each input that is read: the output that it is copied to if that is its only use, or -1.
  std::unordered_map<int, int> copied_to;

  bool only_copies(int input, int output) const {
    const auto found = copied_to.find(input);
    return found == copied_to.end() || found->second == output;
  }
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
