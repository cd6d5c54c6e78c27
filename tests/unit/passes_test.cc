#include "passes/passes.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "compile/verify.h"
#include "graph/math.h"
#include "graph/views.h"
#include "primitives/attention.h"
#include "primitives/quantized.h"
#include "primitives/rows.h"
#include "select/select.h"

namespace fuselage {
namespace {

class Passes : public testing::Test {
 protected:
  Value input(Shape shape) { return graph.input(count_++, DType::F32, std::move(shape)); }

  Value weight(DType dtype, Shape shape) {
    return graph.weight(Hash().add(count_++), dtype, std::move(shape),
                        [](size_t, std::span<std::byte>) {});
  }

  Value quantized(Value x, int columns) {
    const Value scales = weight(DType::F32, {columns, x.dim(1) / 32});
    return multiply_quantized(
        x, {weight(DType::U32, {columns, x.dim(1) / 8}), 4, 32,
            [&](const Expr& n, const Expr& block) { return scales.at({n, block}); },
            [](const Expr&, const Expr&) { return 8.0F; }, true});
  }

  static Value times(Value a, Value b) {
    return elementwise(DType::F32, {a, b}, [](const auto& x) { return x[0] * x[1]; });
  }

  void run(void (*pass)(Graph&, std::span<const Value>), const std::vector<Value>& results) {
    outputs.clear();
    for (const Value result : results) outputs.push_back(graph.private_copy(result));
    pass(graph, outputs);
    verify(graph, outputs, Level::Logical, "the pass");
  }

  template <typename T>
  std::vector<Value> live() const {
    std::vector<Value> nodes = graph.live_nodes(outputs);
    std::erase_if(nodes, [](Value node) { return as<T>(*node.node()) == nullptr; });
    return nodes;
  }

  std::vector<int64_t> quantized_columns() const {
    std::vector<int64_t> columns;
    for (const Value product : live<QuantizedProduct>()) columns.push_back(product.dim(1).hint());
    return columns;
  }

  Graph graph;
  std::vector<Value> outputs;

 private:
  int count_ = 0;
};

TEST_F(Passes, AttentionIsRecognisedThroughElementwiseChanges) {
  const Value scores = times(matmul(input({2, 9, 8}), input({2, 8, 7}), DType::F32), input({9, 7}));
  run(recognize_attention, {matmul(softmax(scores), input({2, 7, 8}), DType::F32)});
  ASSERT_EQ(live<SoftmaxAttention>().size(), 1);
  EXPECT_NE(live<SoftmaxAttention>()[0]->unfused, nullptr);
  EXPECT_EQ(live<Primitive>().size(), 1);
}

TEST_F(Passes, TransposedScoresSwapTheQueriesAndTheKeys) {
  const Value queries = input({2, 8, 7});
  const Value scores = transpose(matmul(input({2, 7, 8}), queries, DType::F32), {0, 2, 1});
  run(recognize_attention, {matmul(softmax(scores), input({2, 7, 8}), DType::F32)});
  ASSERT_EQ(live<SoftmaxAttention>().size(), 1);
  EXPECT_EQ(live<SoftmaxAttention>()[0]->operands[kQuery].body->node, queries.node());
}

TEST_F(Passes, ReversedScoresAreNoAttention) {
  const Value scores = slice(matmul(input({2, 7, 8}), input({2, 8, 7}), DType::F32), 2, 6, 7, -1);
  run(recognize_attention, {matmul(softmax(scores), input({2, 7, 8}), DType::F32)});
  EXPECT_TRUE(live<SoftmaxAttention>().empty());
}

TEST_F(Passes, AttentionThatADeviceCannotBindFallsBack) {
  Value scores = matmul(input({2, 9, 8}), input({2, 8, 7}), DType::F32);
  for (int i = 0; i < 5; ++i) scores = times(scores, input({9, 7}));
  run(recognize_attention, {matmul(softmax(scores), input({2, 7, 8}), DType::F32)});
  ASSERT_EQ(live<SoftmaxAttention>().size(), 1);
  EXPECT_EQ(select_kernels(graph, outputs, Target(), {}).at(0).chosen, "unfused");
  verify(graph, outputs, Level::Selected, "selection");
  EXPECT_EQ(live<Primitive>().size(), 3);
}

TEST_F(Passes, OnlyASumAlongTheLastAxisMakesARowNorm) {
  const Value x = input({6, 6});
  run(recognize_row_norms,
      {times(x, reduce_axes(Reducer::Sum, x, {1})), times(x, reduce_axes(Reducer::Sum, x, {0})),
       times(x, reduce_axes(Reducer::Max, x, {1}))});
  EXPECT_EQ(live<RowTransform>().size(), 1);
  EXPECT_EQ(live<Reduction>().size(), 2);
}

TEST_F(Passes, ThreeProjectionsOfOneInputMergeAndTwoDoNot) {
  const Value x = input({5, 16});
  const Value y = input({5, 16});
  std::vector<Value> results;
  for (const Value source : {x, x, x, y, y})
    results.push_back(matmul(source, weight(DType::F32, {16, 8}), DType::F32));
  run(merge_projections, results);
  std::vector<int64_t> columns;
  for (const Value product : live<Product>()) columns.push_back(product.dim(2).hint());
  EXPECT_EQ(columns, (std::vector<int64_t>{24, 8, 8}));
}

TEST_F(Passes, AQuantisedProductTakesInAnRmsNormButNoLayerNorm) {
  const Value x = input({1, 64});
  const Value gain = weight(DType::F32, {64});
  run(absorb_norms, {quantized(times(rms_norm(x, 1, 0), gain), 8),
                     quantized(times(layer_norm(x, 1, 0), gain), 8)});
  ASSERT_EQ(live<RowTransform>().size(), 1);
  EXPECT_EQ(live<RowTransform>()[0]->primitive->describe(), "layer_norm");
}

TEST_F(Passes, OnlyProductsOfOneInputJoinInAGate) {
  const Value x = input({1, 64});
  run(join_gates, {quantized(times(quantized(x, 32), quantized(x, 32)), 8)});
  ASSERT_EQ(live<QuantizedProduct>().size(), 2);
  EXPECT_EQ(matrix_count(*live<QuantizedProduct>()[0].node()), 2);

  run(join_gates, {quantized(times(quantized(x, 32), quantized(input({1, 64}), 32)), 8)});
  EXPECT_EQ(live<QuantizedProduct>().size(), 3);
}

TEST_F(Passes, ThreeQuantisedProjectionsMergeAndTwoDoNot) {
  const Value x = input({5, 64});
  const Value y = input({5, 64});
  run(merge_quantized_projections,
      {quantized(x, 16), quantized(x, 8), quantized(x, 3), quantized(y, 8), quantized(y, 8)});
  EXPECT_EQ(quantized_columns(), (std::vector<int64_t>{27, 8, 8}));
}

TEST_F(Passes, MergedQuantisedProjectionsKeepTheirNorm) {
  const Value x = times(rms_norm(input({1, 64}), 1, 0), weight(DType::F32, {64}));
  run(absorb_norms, {concat({quantized(x, 16), quantized(x, 8), quantized(x, 8)}, 1)});
  merge_quantized_projections(graph, outputs);
  select_kernels(graph, outputs, Target(), {});
  verify(graph, outputs, Level::Selected, "selection");
  ASSERT_EQ(live<Primitive>().size(), 1);
  EXPECT_TRUE(live<Primitive>()[0]->primitive->describe().ends_with("normalising"));
}

TEST_F(Passes, AGatesPairIsNotMergedEvenForManyRows) {
  const Value x = input({20, 64});
  run(merge_quantized_projections, {quantized(x, 8), quantized(x, 8), quantized(x, 8),
                                    quantized(times(quantized(x, 32), quantized(x, 32)), 5)});
  EXPECT_EQ(quantized_columns(), (std::vector<int64_t>{24, 32, 32, 5}));
}

TEST_F(Passes, QuantisedProjectionsTooLargeForOneBufferComeApart) {
  const Value x = input({1 << 15, 32});
  run(merge_quantized_projections,
      {times(times(quantized(x, 1024), quantized(x, 1024)), quantized(x, 1024))});
  ASSERT_EQ(live<QuantizedProduct>().size(), 1);
  EXPECT_EQ(select_kernels(graph, outputs, Target(), {}).at(0).chosen, "apart");
  verify(graph, outputs, Level::Selected, "selection");
  EXPECT_EQ(live<Primitive>().size(), 3);
}

TEST_F(Passes, TheVerifierNoticesABrokenGraph) {
  const auto nothing = [](Graph&, std::span<const Value>) {};
  const Value x = input({4});
  EXPECT_THROW(run(nothing, {graph.map(DType::F32, {4},
                                       [](const Index&) { return Expr::arg(0, Type::F32); })}),
               Error);
  EXPECT_THROW(
      run(nothing, {graph.map(DType::F32, {4},
                              [&](const Index&) { return x.at({Expr::var(1, 4)}) + 1.0F; })}),
      Error);
  run(nothing, {softmax(x)});
  EXPECT_THROW(verify(graph, outputs, Level::Selected, "nothing"), Error);

  const Value square = times(x, x);
  const Value fourth = times(square, square);
  graph.replace(square, fourth);
  EXPECT_THROW(run(nothing, {fourth}), Error);
}

}  // namespace
}  // namespace fuselage
