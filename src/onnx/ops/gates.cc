// The gates of hybrid language models.
#include "kernels/rows/rows.h"
#include "onnx/lowering.h"
#include "onnx/ops/named_activation.h"

namespace fuselage::onnx {
namespace {

Value gated_add(Lowering& c) {
  const Value x = c.input(0);
  require_shape(c.input(1), x.shape(), "Y");
  require_shape(c.input(2), join(part(x.shape(), 0, -1), {1}), "the gate");
  return elementwise(x.dtype(), c.inputs,
                     [&](const auto& v) { return v[0] + convert(x.dtype(), v[1] * v[2]); });
}

Value gated_rms_norm(Lowering& c) {
  const Value x = c.input(0);
  const Value gain = c.input(1);
  require(gain.rank() == 1 && gain.dim(0) > 0 && x.dim(-1) % gain.dim(0) == 0,
          "the scale's length must divide the input's last axis");
  require_shape(c.input(2), x.shape(), "the gate");
  const Shape rows = {x.size() / gain.dim(0), gain.dim(0)};
  const Value normal = rms_norm(reshape(x, rows), 1, c.node.real("epsilon", 1e-5F));
  return reshape(elementwise(x.dtype(), {normal, gain, reshape(c.input(2), rows)},
                             [](const auto& v) { return v[0] * v[1] * v[2] * sigmoid(v[2]); }),
                 x.shape());
}

void linear_attention_gate(Lowering& c) {
  const Value x = c.input(0);
  require_shape(c.input(1), {x.dim(-1)}, "dt_bias");
  require_shape(c.input(2), {x.dim(-1)}, "decay_scale");
  c.set(0, elementwise(x.dtype(), part(c.inputs, 0, 3), [](const auto& v) {
          return v[2] * activation_named("Softplus")(v[0] + v[1]);
        }));
  if (!c.node.has_output(1)) return;
  require_shape(c.input(3), x.shape(), "b");
  c.set(1, elementwise(x.dtype(), {c.input(3)}, [](const auto& v) { return sigmoid(v[0]); }));
}

Value engram_gate(Lowering& c) {
  const Value key = c.input(0);
  require(key.rank() == 4, "the key must have rank 4");
  require_shape(c.input(1), key.shape(), "the query");
  require_shape(c.input(2), {key.dim(0), key.dim(1), key.dim(3)}, "the value");
  for (const size_t gain : {3, 4})
    require_shape(c.input(gain), part(key.shape(), 2), "a norm's scale");
  const float epsilon = c.node.real("epsilon", 1e-5F);
  const Value products = elementwise(
      DType::F32,
      {rms_norm(key, 3, epsilon), c.input(3), rms_norm(c.input(1), 3, epsilon), c.input(4)},
      [](const auto& v) { return v[0] * v[1] * v[2] * v[3]; });
  const Value sums = reduce_axes(Reducer::Sum, products, {3});
  return c.graph.map(key.dtype(), key.shape(), [&](const Index& i) {
    const Expr dot = sums.broadcast_at(i) * rsqrt(cast(Type::F32, key.dim(3)));
    const Expr root = sqrt(max(abs(dot), 1e-6F));
    const Expr gate = sigmoid(select(dot > 0.0F, root, select(dot < 0.0F, -root, dot)));
    return gate * c.input(2).at({i[0], i[1], i[3]});
  });
}

}  // namespace

void add_gates(OperatorTable& t) {
  t.add_value("EngramGate", engram_gate, kMicrosoft).ports(5).reads("epsilon");
  t.add_value("GatedAdd", gated_add, kMicrosoft).ports(3);
  t.add_value("GatedRMSNorm", gated_rms_norm, kMicrosoft)
      .ports(3)
      .reads("epsilon")
      .ignores("activation=silu");
  t.add("LinearAttentionGate", linear_attention_gate, kMicrosoft).ports(4, 2);
}

}  // namespace fuselage::onnx
