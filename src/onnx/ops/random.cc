// Operators that draw noise. Every run draws anew; with a seed, each session draws the same series.
#include "primitives/random.h"

#include <bit>

#include "onnx/lowering.h"
#include "primitives/scan.h"

namespace fuselage::onnx {
namespace {

NoiseKey key_of(Lowering& c) {
  const RunIdentity run = c.run_identity();
  if (!c.node.has("seed")) return {static_cast<uint32_t>(c.graph.origin()), run.entropy};
  if (c.node.op == "Dropout") return {static_cast<uint32_t>(c.node.integer("seed")), run.number};
  return {std::bit_cast<uint32_t>(c.node.real("seed")), run.number};
}

Shape shape_of(Lowering& c) {
  return c.has_input(0) ? c.input(0).shape() : c.integers(0, "shape").value_or(Shape());
}

Value scaled(Lowering& c, Value noise, float scale, float offset) {
  return elementwise(c.output_type(), {noise},
                     [&](const auto& x) { return x[0] * scale + offset; });
}

Value random_uniform(Lowering& c) {
  const float low = c.node.real("low", 0);
  return scaled(c, uniform_noise(c.graph, shape_of(c), key_of(c)), c.node.real("high", 1) - low,
                low);
}

Value random_normal(Lowering& c) {
  return scaled(c, normal_noise(c.graph, shape_of(c), key_of(c)), c.node.real("scale", 1),
                c.node.real("mean", 0));
}

Value bernoulli(Lowering& c) {
  return elementwise(c.output_type(), {uniform_noise(c.graph, shape_of(c), key_of(c)), c.input(0)},
                     [](const auto& x) { return x[0] < x[1]; });
}

Value multinomial(Lowering& c) {
  const Value logits = c.input(0);
  require(logits.rank() == 2 && logits.dim(1) > 0, "the input must be [batch, classes], not {}",
          text_of(logits.shape()));
  const Dim last = logits.dim(1) - 1;
  const Value weights = elementwise(DType::F32, {logits, reduce_axes(Reducer::Max, logits, {1})},
                                    [](const auto& x) { return exp(x[0] - x[1]); });
  const Value running = scan(Reducer::Sum, weights, 1);
  const Shape shape = {logits.dim(0), c.node.integer("sample_size", 1)};
  const Value draws = uniform_noise(c.graph, shape, key_of(c));
  return reduce(c.graph, Reducer::Sum, DType::I32, shape, {last},
                [&](const Index& i, const Index& r) {
                  return running.at({i[0], r[0]}) <= draws.at(i) * running.at({i[0], last});
                });
}

void dropout(Lowering& c) {
  const Value x = c.input(0);
  const Expr training = c.has_input(2) ? c.scalar(2) : Expr(false);
  if (training.is_false()) {
    // Before opset 12 the mask of an inference run is unspecified; the CPU provider clears it.
    c.outputs = {x, fill(c.graph, DType::Bool, x.shape(), c.node.version >= 12)};
    return;
  }
  const Expr ratio = select(training, c.has_input(1) ? c.scalar(1) : Expr(0.5F), 0);
  const Value kept = elementwise(DType::Bool, {uniform_noise(c.graph, x.shape(), key_of(c))},
                                 [&](const auto& draw) { return draw[0] >= ratio; });
  c.set(0, elementwise(x.dtype(), {x, kept},
                       [&](const auto& e) { return select(e[1], e[0] / (1.0F - ratio), 0); }));
  c.set(1, kept);
}

}  // namespace

void add_random(OperatorTable& t) {
  t.add_value("Bernoulli", bernoulli).opsets(1, 22).reads("seed shape").ignores("dtype");
  t.add("Dropout", dropout).opsets(7, 22).ports(3, 2).reads("seed").ignores("ratio");
  t.add_value("Multinomial", multinomial).opsets(1, 22).reads("sample_size seed").ignores("dtype");
  t.add_value("RandomNormal", random_normal)
      .opsets(1, 22)
      .ports(0)
      .reads("mean scale seed shape")
      .ignores("dtype");
  t.add_value("RandomNormalLike", random_normal)
      .opsets(1, 22)
      .reads("mean scale seed shape")
      .ignores("dtype")
      .shapes_only = true;
  t.add_value("RandomUniform", random_uniform)
      .opsets(1, 22)
      .ports(0)
      .reads("high low seed shape")
      .ignores("dtype");
  t.add_value("RandomUniformLike", random_uniform)
      .opsets(1, 22)
      .reads("high low seed shape")
      .ignores("dtype")
      .shapes_only = true;
}

}  // namespace fuselage::onnx
