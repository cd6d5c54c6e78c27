// Softmax, and the normalisations along axes. Those by channel are in channel_norms.cc.
#include "onnx/ops/normalization.h"

#include <numeric>

#include "onnx/lowering.h"
#include "primitives/rows.h"

namespace fuselage::onnx {
namespace {

Value along_axis(Lowering& c, Value (*transform)(Value)) {
  const Value x = c.input(0);
  const int axis = normalize_axis(c.node.integer("axis", c.node.version < 13 ? 1 : -1), x.rank());
  if (c.node.version >= 13) return move_axis(transform(move_axis(x, axis, -1)), -1, axis);
  return reshape(
      transform(reshape(x, {product(part(x.shape(), 0, axis)), product(part(x.shape(), axis))})),
      x.shape());
}

struct Moments {
  Value mean;
  Value variance;
};

// In f32, with `axes` kept at size 1.
Moments moments_of(Value x, const std::vector<int>& axes) {
  Dim count = 1;
  for (const int axis : axes) count = count * x.dim(axis);
  const auto average = [&](Value sum) {
    return elementwise(DType::F32, {sum}, [&](const auto& v) { return v[0] / count; });
  };
  const Value mean = average(reduce_axes(Reducer::Sum, x, axes));
  const Value centred =
      elementwise(DType::F32, {x, mean}, [](const auto& v) { return v[0] - v[1]; });
  return {mean,
          average(reduce_axes(Reducer::Sum, centred, axes, [](const Expr& v) { return v * v; }))};
}

// Sets output 0. A null `bias` is left out.
void set_layer_norm(Lowering& c, Value x, int axis, float epsilon, Value scale, Value bias) {
  const Value normal = layer_norm(x, axis, epsilon);
  require_broadcast(scale, x.shape(), "the scale");
  if (bias) require_broadcast(bias, x.shape(), "the bias");
  c.set(0, c.graph.map(c.output_type(), x.shape(), [&](const Index& i) {
    const Expr scaled = normal.at(i) * scale.broadcast_at(i);
    return bias ? scaled + bias.broadcast_at(i) : scaled;
  }));
}

// Sets outputs 1 and 2: the mean and the inverse deviation.
void set_statistics(Lowering& c, Value x, int axis, float epsilon) {
  if (!c.node.has_output(1) && !c.node.has_output(2)) return;
  std::vector<int> axes(x.rank() - axis);
  std::iota(axes.begin(), axes.end(), axis);
  const Moments moments = moments_of(x, axes);
  c.set(1, moments.mean);
  c.set(2, elementwise(DType::F32, {moments.variance},
                       [&](const auto& v) { return rsqrt(v[0] + epsilon); }));
}

void layer_normalization(Lowering& c) {
  const Value x = c.input(0);
  const int axis = normalize_axis(c.node.integer("axis", -1), x.rank());
  const float epsilon = c.node.real("epsilon", 1e-5F);
  set_layer_norm(c, x, axis, epsilon, c.input(1), c.optional_input(2));
  set_statistics(c, x, axis, epsilon);
}

void skip_layer_normalization(Lowering& c) {
  const Value x = c.input(0);
  const int axis = normalize_axis(-1, x.rank());
  require_broadcast(c.input(1), x.shape(), "the skip input");
  if (c.has_input(4)) require_shape(c.input(4), {x.dim(-1)}, "the bias");
  const Value sum = c.graph.map(x.dtype(), x.shape(), [&](const Index& i) {
    const Expr skipped = x.at(i) + c.input(1).broadcast_at(i);
    return c.has_input(4) ? skipped + c.input(4).broadcast_at(i) : skipped;
  });
  const float epsilon = c.node.real("epsilon", 1e-12F);
  set_layer_norm(c, sum, axis, epsilon, c.input(2), c.optional_input(3));
  set_statistics(c, sum, axis, epsilon);
  c.set(3, sum);
}

void embed_layer_normalization(Lowering& c) {
  const Value ids = c.input(0);
  require(ids.rank() == 2, "input_ids must have rank 2");
  const Shape shape = join(ids.shape(), {c.input(2).dim(-1)});
  const auto look_up = [&](Value table, Value rows) {
    require_shape(table, {table.dim(0), shape[2]}, "an embedding table");
    require_broadcast(rows, ids.shape(), "an input of ids");
    return c.graph.map(table.dtype(), shape, [&](const Index& i) {
      return table.at(
          {checked_index(c.graph, rows.broadcast_at({i[0], i[1]}), table.dim(0)), i[2]});
    });
  };
  const Value positions =
      c.has_input(8) ? c.input(8)
                     : c.graph.map(DType::I32, {shape[1]}, [](const Index& i) { return i[0]; });
  std::vector<Value> parts = {look_up(c.input(2), ids), look_up(c.input(3), positions)};
  if (c.has_input(1)) parts.push_back(look_up(c.input(4), c.input(1)));
  const Value sum = elementwise(c.output_type(), parts, [](const std::vector<Expr>& v) {
    return std::accumulate(v.begin() + 1, v.end(), v[0]);
  });
  set_layer_norm(c, sum, 2, c.node.real("epsilon", 1e-12F), c.input(5), c.input(6));
  if (c.has_input(7)) require_shape(c.input(7), ids.shape(), "the mask");
  c.set(1, reduce(c.graph, Reducer::Sum, DType::I32, {shape[0]}, {c.has_input(7) ? shape[1] : 0},
                  [&](const Index& i, const Index& r) {
                    return equal(c.input(7).at({i[0], r[0]}), 1);
                  }));
  c.set(2, sum);
}

void batch_normalization(Lowering& c) {
  const Value x = c.input(0);
  require(x.rank() > 0, "the input must not be a scalar");
  // Statistics are per channel, or in the oldest form perhaps per element of a sample.
  const Shape own = x.rank() == 1                  ? Shape{1}
                    : c.node.flag("spatial", true) ? Shape{x.dim(1)}
                                                   : part(x.shape(), 1);
  for (size_t index = 1; index <= 4; ++index)
    require_shape(c.input(index), own, fmt::format("input {}", index));
  Moments moments{c.input(3), c.input(4)};
  if (c.node.flag("training_mode")) {
    std::vector<int> axes = {0};
    for (int axis = 2; axis < x.rank(); ++axis) axes.push_back(axis);
    const Moments batch = moments_of(x, axes);
    moments = {reshape(batch.mean, own), reshape(batch.variance, own)};
    const float momentum = c.node.real("momentum", 0.9F);
    const auto blend = [&](const auto& v) { return v[0] * momentum + v[1] * (1 - momentum); };
    c.set(1, elementwise(DType::F32, {c.input(3), moments.mean}, blend));
    c.set(2, elementwise(DType::F32, {c.input(4), moments.variance}, blend));
  }
  const Value gain = elementwise(DType::F32, {c.input(1), moments.variance}, [&](const auto& v) {
    return v[0] * rsqrt(v[1] + c.node.real("epsilon", 1e-5F));
  });
  c.set(0, c.graph.map(x.dtype(), x.shape(), [&](const Index& i) {
    const Index at = x.rank() == 1 ? Index{0} : part(i, 1, 1 + std::ssize(own));
    return (x.at(i) - moments.mean.at(at)) * gain.at(at) + c.input(2).at(at);
  }));
}

Value lp_normalization(Lowering& c) {
  const int axis = normalize_axis(c.node.integer("axis", -1), c.input(0).rank());
  const bool squares = c.node.integer("p", 2) == 2;
  const Value normal = transform_rows(
      "lp_norm", move_axis(c.input(0), axis, -1), -1,
      {{Reducer::Sum, [&](const Expr& v, const auto&) { return squares ? v * v : abs(v); }}},
      [&](const Expr& v, const auto& s) {
        return select(equal(s[0], 0), 0.0F, v / (squares ? sqrt(s[0]) : s[0]));
      });
  return move_axis(normal, -1, axis);
}

Value mean_variance_normalization(Lowering& c) {
  const Value x = c.input(0);
  const std::vector<int64_t> axes = c.node.integers("axes", {0, 2, 3});
  const Moments moments = moments_of(x, axes_of({axes.begin(), axes.end()}, x.rank()));
  return elementwise(x.dtype(), {x, moments.mean, moments.variance},
                     [](const auto& v) { return (v[0] - v[1]) / (sqrt(v[2]) + 1e-9F); });
}

}  // namespace

Value log_softmax(Value x) {
  return transform_rows(
      "log_softmax", x, -1,
      {{Reducer::Max, [](const Expr& v, const auto&) { return v; }},
       {Reducer::Sum, [](const Expr& v, const auto& s) { return exp(v - s[0]); }}},
      [](const Expr& v, const auto& s) { return v - s[0] - log(s[1]); });
}

void add_normalization(OperatorTable& t) {
  t.add("BatchNormalization", batch_normalization)
      .opsets(7, 15)
      .ports(5, 3)
      .reads("epsilon momentum spatial? training_mode?")
      .decline = [](const Node& node) {
    return node.outputs.size() > 1 && !node.flag("training_mode")
               ? Reason("it gives statistics without training_mode")
               : Reason();
  };
  t.add("EmbedLayerNormalization", embed_layer_normalization, kMicrosoft)
      .ports(9, 3)
      .reads("epsilon")
      .ignores("mask_index_type");
  t.add("LayerNormalization", layer_normalization)
      .opsets(1, 17)
      .ports(3, 3)
      .reads("axis epsilon")
      .ignores("stash_type");
  t.add_value("LogSoftmax", [](Lowering& c) { return along_axis(c, log_softmax); })
      .opsets(1, 13)
      .reads("axis");
  t.add_value("LpNormalization", lp_normalization).opsets(1, 22).reads("axis p=1|2");
  t.add_value("MeanVarianceNormalization", mean_variance_normalization).opsets(9, 13).reads("axes");
  t.add("SkipLayerNormalization", skip_layer_normalization, kMicrosoft)
      .ports(5, 4)
      .reads("epsilon");
  t.add_value("Softmax", [](Lowering& c) { return along_axis(c, softmax); })
      .opsets(1, 13)
      .reads("axis");
}

}  // namespace fuselage::onnx
