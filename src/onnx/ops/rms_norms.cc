// Normalisation by the root mean square.
#include "onnx/ops/normalization.h"
#include "primitives/rows.h"

namespace fuselage::onnx {
namespace {

Value inverse_rms(Value x, int axis, float epsilon) {
  std::vector<int> axes;
  for (int other = axis; other < x.rank(); ++other) axes.push_back(other);
  const Value squares = reduce_axes(Reducer::Sum, x, axes, [](const Expr& v) { return v * v; });
  const Expr length = cast(Type::F32, product(part(x.shape(), axis)));
  return elementwise(DType::F32, {squares},
                     [&](const auto& sum) { return rsqrt(sum[0] / length + epsilon); });
}

void rms_normalization(Lowering& c) {
  const Value x = c.input(0);
  const int axis = normalize_axis(c.node.integer("axis", -1), x.rank());
  const float epsilon = c.node.real("epsilon", 1e-5F);
  c.set(0, scaled_rms_norm(x, axis, epsilon, c.input(1), c.output_type()));
  if (c.node.has_output(1)) c.set(1, inverse_rms(x, axis, epsilon));
}

void skip_rms_normalization(Lowering& c) {
  const Value x = c.input(0);
  require_broadcast(c.input(1), x.shape(), "the skip");
  if (c.has_input(3)) require_shape(c.input(3), {x.dim(-1)}, "the bias");
  const Value sum = c.graph.map(x.dtype(), x.shape(), [&](const Index& i) {
    const Expr both = x.at(i) + c.input(1).broadcast_at(i);
    return c.has_input(3) ? both + c.input(3).broadcast_at(i) : both;
  });
  const float epsilon = c.node.real("epsilon", 1e-12F);
  c.set(0, scaled_rms_norm(sum, -1, epsilon, c.input(2), x.dtype()));
  if (c.node.has_output(1))
    c.set(1, fill(c.graph, DType::F32, join(part(x.shape(), 0, -1), {1}), 0));
  if (c.node.has_output(2)) c.set(2, inverse_rms(sum, x.rank() - 1, epsilon));
  c.set(3, sum);
}

}  // namespace

Value scaled_rms_norm(Value x, int axis, float epsilon, Value gain, DType dtype) {
  require_broadcast(gain, x.shape(), "the scale");
  const Value normal = rms_norm(x, axis, epsilon);
  return x.graph().map(dtype, x.shape(),
                       [&](const Index& i) { return normal.at(i) * gain.broadcast_at(i); });
}

void add_rms_norms(OperatorTable& t) {
  t.add("RMSNormalization", rms_normalization)
      .opsets(1, 23)
      .ports(2)
      .reads("axis epsilon")
      .ignores("stash_type");
  t.add("SimplifiedLayerNormalization", rms_normalization)
      .ports(2, 2)
      .reads("axis epsilon")
      .ignores("stash_type");
  t.add("SkipSimplifiedLayerNormalization", skip_rms_normalization, kMicrosoft)
      .ports(4, 4)
      .reads("epsilon");
}

}  // namespace fuselage::onnx
