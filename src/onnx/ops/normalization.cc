// Softmax and the normalisations.
#include "kernels/rows/rows.h"
#include "onnx/lowering.h"

namespace fuselage::onnx {
namespace {

Value softmax_along(Lowering& c) {
  const Value x = c.input(0);
  const int axis = normalize_axis(c.node.integer("axis", c.node.version < 13 ? 1 : -1), x.rank());
  if (c.node.version >= 13) return move_axis(softmax(move_axis(x, axis, -1)), -1, axis);
  return reshape(
      softmax(reshape(x, {product(part(x.shape(), 0, axis)), product(part(x.shape(), axis))})),
      x.shape());
}

void layer_normalization(Lowering& c) {
  const Value x = c.input(0);
  const Value normal = layer_norm(x, normalize_axis(c.node.integer("axis", -1), x.rank()),
                                  c.node.real("epsilon", 1e-5F));
  require_broadcast(c.input(1), x.shape(), "the scale");
  if (c.has_input(2)) require_broadcast(c.input(2), x.shape(), "the bias");
  c.set(0, c.graph.map(c.output_type(), x.shape(), [&](const Index& i) {
    const Expr scaled = normal.at(i) * c.input(1).broadcast_at(i);
    return c.has_input(2) ? scaled + c.input(2).broadcast_at(i) : scaled;
  }));
}

}  // namespace

void add_normalization(OperatorTable& t) {
  t.add("LayerNormalization", layer_normalization).decline = [](const Node& node) {
    return node.has_output(1) || node.has_output(2) ? Reason("it gives its statistics") : Reason();
  };
  t.add_value("Softmax", softmax_along);
}

}  // namespace fuselage::onnx
