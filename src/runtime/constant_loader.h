// Puts a plan's constants on the GPU, packed into few buffers.
#pragma once

#include <array>

#include "compile/plan.h"
#include "runtime/weight_store.h"

namespace fuselage {

// What the plans of one program are loaded with.
struct LoadContext {
  LoadContext(std::shared_ptr<gpu::Device> device, const Target& target, onnx::Weights weights,
              bool checked_shaders, gpu::AllowancePtr allowance = {});

  std::shared_ptr<gpu::Device> device;
  Target target;
  onnx::Weights weights;
  bool checked_shaders;
  gpu::AllowancePtr allowance;
  std::shared_ptr<WeightStore> store;
  uint64_t user;  // of the store
};

class ConstantLoader {
 public:
  ConstantLoader(const Plan& plan, const LoadContext& context);

  // Null for those that are not resident. Call it once.
  std::vector<ConstantPtr> load();

 private:
  std::vector<std::vector<size_t>> group_missing() const;
  void place_together(std::span<const size_t> indices);
  void read(const PlanConstant& constant, uint64_t offset, std::span<std::byte> into) const;
  void read_piece(std::span<const size_t> neighbours, uint64_t start,
                  std::span<std::byte> piece) const;
  std::vector<size_t> sources_from(size_t first) const;
  void upload(std::span<const size_t> neighbours);
  void compute(size_t index, const gpu::Pipeline& pipeline);

  const Plan& plan_;
  const LoadContext& context_;
  const std::vector<PlanConstant>& constants_ = plan_.constants;
  gpu::Device& device_ = *context_.device;
  const Target& target_ = context_.target;
  std::vector<ConstantPtr> places_;
  std::vector<int> readers_;     // setup steps that have yet to read each constant
  std::vector<size_t> missing_;  // those that are needed and not in the cache, in the plan's order
  std::array<std::vector<std::byte>, 2> chunks_;
  int64_t unwaited_ = 0;
};

}  // namespace fuselage
