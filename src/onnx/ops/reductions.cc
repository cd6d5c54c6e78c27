// Reductions along axes.
#include <algorithm>

#include "kernels/reduce/reduce.h"
#include "onnx/lowering.h"

namespace fuselage::onnx {
namespace {

// Gives the reduced tensor with its axes kept.
using Reduction = std::function<Value(Value x, const std::vector<int>& axes)>;

void add(OperatorTable& table, std::string_view name, Reduction reduction) {
  table.add_value(name, [reduction = std::move(reduction)](Lowering& c) {
    const Value x = c.input(0);
    std::vector<int> axes = axes_of(c.integers(1, "axes").value_or(Shape()), x.rank());
    if (axes.empty() && c.node.integer("noop_with_empty_axes", 0) == 0) {
      for (int axis = 0; axis < x.rank(); ++axis) axes.push_back(axis);
    }
    const Value result = reduction(x, axes);
    if (c.node.integer("keepdims", 1) != 0) return result;
    Shape kept;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (std::ranges::count(axes, axis) == 0) kept.push_back(x.dim(axis));
    }
    return reshape(result, kept);
  });
}

Value mean(Value x, const std::vector<int>& axes) {
  Dim count = 1;
  for (const int axis : axes) count = count * x.dim(axis);
  return elementwise(x.dtype(), {reduce_axes(Reducer::Sum, x, axes)},
                     [&](const auto& sum) { return sum[0] / count; });
}

}  // namespace

void add_reductions(OperatorTable& t) {
  add(t, "ReduceMax", [](Value x, const auto& axes) { return reduce_axes(Reducer::Max, x, axes); });
  add(t, "ReduceMean", mean);
  add(t, "ReduceMin", [](Value x, const auto& axes) { return reduce_axes(Reducer::Min, x, axes); });
  add(t, "ReduceSum", [](Value x, const auto& axes) { return reduce_axes(Reducer::Sum, x, axes); });
}

}  // namespace fuselage::onnx
