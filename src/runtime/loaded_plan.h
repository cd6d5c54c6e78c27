// A plan with its pipelines compiled and its constants on the GPU.
#pragma once

#include <unordered_map>

#include "gpu/pacer.h"
#include "runtime/constant_loader.h"

namespace fuselage {

struct LoadedPlan {
  Plan plan;
  mutable gpu::Pace pace;
  mutable std::atomic<int64_t> last_use = 0;
  std::vector<gpu::PipelinePtr> pipelines;  // per shader
  std::vector<ConstantPtr> constants;       // null unless resident
  // For each input that is read: the output that it is copied to if that is its only use, or -1.
  std::unordered_map<int, int> copied_to;

  bool only_copies(int input, int output) const {
    const auto found = copied_to.find(input);
    return found == copied_to.end() || found->second == output;
  }
};

using LoadedPlanPtr = std::shared_ptr<const LoadedPlan>;

std::vector<LoadedPlanPtr> load_plans(std::vector<Plan> plans, const LoadContext& context);

}  // namespace fuselage
