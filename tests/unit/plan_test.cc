#include "plan/plan.h"

#include <gtest/gtest.h>

namespace fuselage {
namespace {

constexpr int kLayers = 40;

class RowsOfEight : public onnx::Tensors {
 public:
  DType dtype(int /*value*/) const override { return DType::F32; }
  const std::vector<int64_t>& shape(int /*value*/) const override { return shape_; }
  const std::vector<int64_t>& contents(int /*value*/) override { return shape_; }

 private:
  std::vector<int64_t> shape_ = {50, 8};
};

onnx::Model softmax_chain() {
  onnx::Model model;
  model.values.resize(kLayers + 1, {.dtype = DType::F32});
  model.values[0].shape = std::vector<onnx::DeclaredDim>{{.size = -1, .name = "rows"}, {.size = 8}};
  for (int layer = 0; layer < kLayers; ++layer) {
    model.nodes.push_back({.op = "Softmax",
                           .version = 13,
                           .inputs = {{layer, DType::F32}},
                           .outputs = {{layer + 1, DType::F32}}});
  }
  model.inputs = {0};
  model.outputs = {kLayers};
  return model;
}

// There are enough steps for their shaders to be generated on several threads.
TEST(Plan, LikeLayersGetOneShaderAndTakeTurnsInTwoBuffers) {
  onnx::Tracer tracer(softmax_chain(), {});
  RowsOfEight tensors;
  const Plan plan = build_plan(*tracer.trace(0, tensors, Target()), tracer, true, nullptr);
  ASSERT_EQ(plan.steps.size(), kLayers);
  for (const Step& step : plan.steps) EXPECT_EQ(step.source.wgsl, plan.steps[0].source.wgsl);
  EXPECT_EQ(plan.slots.size(), 2);
  EXPECT_TRUE(plan.env->holds(std::vector<int64_t>{60, 8}));
  EXPECT_FALSE(plan.env->holds(std::vector<int64_t>{50, 9}));
}

}  // namespace
}  // namespace fuselage
