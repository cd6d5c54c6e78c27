// Pooling.
#include "kernels/reduce/reduce.h"
#include "onnx/ops/window.h"

namespace fuselage::onnx {
namespace {

void max_pool(Lowering& c) {
  const Value x = c.input(0);
  const std::vector<int64_t> kernel = c.node.integers("kernel_shape");
  const Window window = window_of(c.node, x, {kernel.begin(), kernel.end()});
  c.set(0, reduce(c.graph, Reducer::Max, x.dtype(), join(part(x.shape(), 0, 2), window.output),
                  window.kernel, [&](const Index& i, const Index& offset) {
                    const Window::Tap tap = window.tap(part(i, 2), offset);
                    return select(tap.inside, x.at(join(part(i, 0, 2), tap.coords), tap.inside),
                                  lowest_of(x.dtype()));
                  }));
}

Value global_average_pool(Lowering& c) {
  const Value x = c.input(0);
  std::vector<int> axes;
  for (int axis = 2; axis < x.rank(); ++axis) axes.push_back(axis);
  const Expr count = product(part(x.shape(), 2));
  return elementwise(x.dtype(), {reduce_axes(Reducer::Sum, x, axes)},
                     [&](const auto& sum) { return sum[0] / count; });
}

}  // namespace

void add_pooling(OperatorTable& t) {
  t.add_value("GlobalAveragePool", global_average_pool);
  t.add("MaxPool", max_pool).decline = [](const Node& node) {
    return node.has_output(1) ? Reason("it gives indices") : Reason();
  };
}

}  // namespace fuselage::onnx
