// Convolutions.
#include "onnx/ops/window.h"

namespace fuselage::onnx {
namespace {

Value conv(Lowering& c) {
  const Value y = convolution_of(c.node, c.input(0), c.input(1), c.output_type());
  if (!c.has_input(2)) return y;
  require_shape(c.input(2), {y.dim(1)}, "the bias");
  return c.graph.map(y.dtype(), y.shape(),
                     [&](const Index& i) { return y.at(i) + c.input(2).at({i[1]}); });
}

}  // namespace

void add_convolution(OperatorTable& t) { t.add_value("Conv", conv); }

}  // namespace fuselage::onnx
