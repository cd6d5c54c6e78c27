// Puts a plan's constants on the GPU, packed into few buffers.
#pragma once

#include "plan/plan.h"

namespace fuselage {

// Where a constant lies. It keeps its buffer alive, and so the other constants in that buffer.
using ConstantPtr = std::shared_ptr<const gpu::Binding>;
// Constants by key. The plans that read one keep it alive, and share it.
using ConstantCache = HashMap<std::weak_ptr<const gpu::Binding>>;

class ConstantLoader {
 public:
  ConstantLoader(std::vector<PlanConstant>& constants, gpu::Device& device, const Target& target,
                 ConstantCache& cache);

  bool has_work() const { return !missing_.empty(); }
  // Null for those that are not resident. Drops the constants' setup steps. Call it once.
  std::vector<ConstantPtr> load(bool checked);

 private:
  std::vector<std::vector<size_t>> group_missing() const;
  void place_together(std::span<const size_t> indices);
  void upload(std::span<const size_t> neighbours);
  void compute(size_t index, const gpu::Pipeline& pipeline);

  std::vector<PlanConstant>& constants_;
  gpu::Device& device_;
  const Target& target_;
  ConstantCache& cache_;
  std::vector<ConstantPtr> places_;
  std::vector<int> readers_;     // setup steps that have yet to read each constant
  std::vector<size_t> missing_;  // those that are needed and not in the cache, in the plan's order
  std::vector<std::byte> chunk_;
  int64_t unwaited_ = 0;
};

}  // namespace fuselage
