#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "compile/compiler.h"
#include "gpu/device_table.h"
#include "runtime/executor.h"
#include "runtime/overlap.h"

namespace fuselage {
namespace {

constexpr int kWidth = 8;

// Its input is value 0, of shape [rows, kWidth].
struct SmallModel : onnx::Model {
  explicit SmallModel(int64_t rows = -1) {
    values.push_back(
        {.dtype = DType::F32, .shape = {{{.size = rows, .name = "rows"}, {.size = kWidth}}}});
    inputs = {0};
  }

  int add(const char* op, std::initializer_list<int> operands) {
    const int result = static_cast<int>(values.size());
    values.push_back({.dtype = DType::F32});
    nodes.push_back({.op = op, .version = 13, .outputs = {{result, DType::F32}}});
    for (const int operand : operands) nodes.back().inputs.push_back({operand, DType::F32});
    outputs = {result};
    return result;
  }

  int add_matrix(float element) {
    const std::vector<float> elements(size_t{kWidth} * kWidth, element);
    const auto bytes = std::as_bytes(std::span(elements));
    values.push_back(
        {.dtype = DType::F32,
         .weight = onnx::make_weight(DType::F32, {kWidth, kWidth}, {bytes.begin(), bytes.end()})});
    return static_cast<int>(values.size()) - 1;
  }

  Plan plan(int64_t rows, const Target& target = {}) const {
    LiveTensors tensors;
    tensors.entries[0].tensor = {DType::F32, {rows, kWidth}};
    return compile(*onnx::Tracer(*this, {}).trace(0, tensors), {target}).plan;
  }
};

// There are enough steps for their shaders to be generated on several threads.
TEST(Plan, LikeLayersGetOneShaderAndTakeTurnsInTwoBuffers) {
  constexpr int kLayers = 40;
  SmallModel model(50);
  for (int layer = 0; layer < kLayers; ++layer) model.add("Softmax", {layer});
  const Plan plan = model.plan(50);

  EXPECT_EQ(plan.steps.size(), kLayers);
  EXPECT_EQ(plan.shaders.size(), 1);
  EXPECT_EQ(plan.slots.size(), 2);
}

TEST(Plan, ServesAnyValueOfAnOpenSizeAndOneVariantRunsForEach) {
  SmallModel model;
  model.add("Softmax", {0});
  const Plan plan = model.plan(50);
  std::vector<int64_t> sizes;
  for (int64_t rows = 1; rows < 1'000'000; rows += 1 + rows / 3) {
    ASSERT_TRUE(plan.sizes.evaluate(std::vector<int64_t>{rows, kWidth}, sizes));
    EXPECT_EQ(std::ranges::count_if(plan.steps, [&](const Step& s) { return sizes[s.when]; }), 1);
  }
  EXPECT_FALSE(plan.sizes.evaluate(std::vector<int64_t>{50, kWidth + 1}, sizes));
}

TEST(Plan, StepsDependOnlyOnWhatTheyRead) {
  SmallModel model(5);
  const int left = model.add("Softmax", {model.add("Softmax", {0})});
  const int right = model.add("LogSoftmax", {model.add("LogSoftmax", {0})});
  model.add("Softmax",
            {model.add("Add", {model.add("Add", {left, right}), model.add("Mul", {left, right})})});
  std::vector<std::vector<int>> dependencies;
  for (const Step& step : model.plan(5).steps) dependencies.push_back(step.after);
  // The branches advance side by side, so that the GPU can overlap them.
  EXPECT_EQ(dependencies, (std::vector<std::vector<int>>{{}, {}, {0}, {1}, {2, 3}}));
}

TEST(Plan, DispatchesOverlapUnlessOneWritesWhatAnotherUses) {
  std::array<gpu::Buffer, 4> buffers;
  for (size_t at = 0; at < buffers.size(); ++at) buffers[at].id = at;
  Overlap overlap;
  const auto joins = [&](size_t from, size_t to) {
    return overlap.admit(
        std::array<gpu::Binding, 2>{{{&buffers[from], 0, 4}, {&buffers[to], 0, 4}}},
        std::array{gpu::Access::Read, gpu::Access::Write});
  };
  EXPECT_FALSE(joins(0, 1));
  EXPECT_TRUE(joins(0, 2));
  EXPECT_FALSE(joins(1, 3));  // reads a result
  EXPECT_FALSE(joins(0, 1));  // writes what is being read
  EXPECT_FALSE(joins(2, 1));  // writes what is being written
}

// Its three matrices are merged by a setup step. Gives 6 times the sum of each row.
SmallModel three_projections() {
  SmallModel model;
  const auto project = [&](float element) {
    return model.add("MatMul", {0, model.add_matrix(element)});
  };
  model.add("Add", {model.add("Add", {project(1), project(2)}), project(3)});
  return model;
}

TEST(Plan, RunsFromBytesWithWeightsFromAnotherCopyOfTheModel) {
  const std::shared_ptr<gpu::Device> device = gpu::DeviceTable::shared()->open(0);
  const std::vector<std::byte> bytes = to_bytes(three_projections().plan(20, device->target()));

  const LoadContext context(device, device->target(), weights_of(three_projections()), false);
  const LoadedPlanPtr loaded = load_plans({plan_from_bytes(bytes)}, context).front();
  const ProgramOptions options{.compiler = {device->target()}};
  ProgramCounters counters;
  Executor executor(device, options, counters);
  for (const int rows : {20, 23}) {
    std::vector<float> elements(static_cast<size_t>(rows) * kWidth);
    for (size_t i = 0; i < elements.size(); ++i)
      elements[i] = std::floor(static_cast<float>(i) / kWidth);
    Storage input(device, 4 * elements.size());
    Storage output(device, 4 * elements.size());
    input.write(std::as_bytes(std::span(elements)));
    LiveTensors live;
    live.entries[0].tensor = {DType::F32, {rows, kWidth}, &input};
    const auto find_plan = [&](size_t, onnx::Tensors& tensors) {
      Match match{loaded};
      require(match.measure(loaded->plan, tensors), "the plan does not apply");
      return match;
    };
    executor.run(live, find_plan, [&](size_t, std::span<const int64_t>) { return &output; })
        ->finish();

    std::vector<float> results(elements.size());
    output.read(std::as_writable_bytes(std::span(results)));
    for (size_t i = 0; i < results.size(); ++i) ASSERT_EQ(results[i], 6 * kWidth * elements[i]);
  }
}

TEST(Plan, DamagedBytesAreRefused) {
  std::vector<std::byte> bytes = to_bytes(three_projections().plan(20));
  EXPECT_EQ(to_bytes(plan_from_bytes(bytes)), bytes);
  EXPECT_THROW(plan_from_bytes(std::span(bytes).first(7)), Error);
  EXPECT_THROW(plan_from_bytes(std::span(bytes).first(bytes.size() - 1)), Error);
  bytes[bytes.size() / 2] ^= std::byte{1};
  EXPECT_THROW(plan_from_bytes(bytes), Error);
}

}  // namespace
}  // namespace fuselage
