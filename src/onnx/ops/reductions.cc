// Reductions and running totals along axes.
#include <algorithm>

#include "graph/float64.h"
#include "onnx/lowering.h"
#include "primitives/extreme.h"
#include "primitives/scan.h"

namespace fuselage::onnx {
namespace {

// Gives the reduced tensor with its axes kept.
using Reduction = std::function<Value(Value x, const std::vector<int>& axes)>;

Operator& add(OperatorTable& table, std::string_view name, Reduction reduction) {
  auto lower = [reduction = std::move(reduction)](Lowering& c) {
    const Value x = c.input(0);
    std::vector<int> axes;
    for (const Dim& given : c.integers(1, "axes").value_or(Shape())) {
      const int axis = normalize_axis(given.pin(), x.rank());
      if (std::ranges::count(axes, axis) == 0) axes.push_back(axis);  // The CPU allows repeats.
    }
    if (axes.empty() && !c.node.flag("noop_with_empty_axes")) {
      for (int axis = 0; axis < x.rank(); ++axis) axes.push_back(axis);
    }
    const Value result = reduction(x, axes);
    if (c.node.flag("keepdims", true)) return result;
    Shape kept;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (std::ranges::count(axes, axis) == 0) kept.push_back(x.dim(axis));
    }
    return reshape(result, kept);
  };
  return table.add_value(name, std::move(lower))
      .ports(2)
      .reads("axes keepdims? noop_with_empty_axes?");
}

Value mean(Value x, const std::vector<int>& axes) {
  Dim count = 1;
  for (const int axis : axes) count = count * x.dim(axis);
  return elementwise(x.dtype(), {reduce_axes(Reducer::Sum, x, axes)},
                     [&](const auto& sum) { return sum[0] / count; });
}

Reduction plain(Reducer reducer, Expr (*each)(const Expr&) = nullptr) {
  return [=](Value x, const std::vector<int>& axes) {
    return each != nullptr ? reduce_axes(reducer, x, axes, each) : reduce_axes(reducer, x, axes);
  };
}

Value as_float(Value x) {
  return elementwise(DType::F32, {x}, [](const auto& element) { return element[0]; });
}

// `finish` of the sum of `each`, in floats whatever the input's type.
Reduction of_sum(Expr (*finish)(const Expr&), Expr (*each)(const Expr&)) {
  return [=](Value x, const std::vector<int>& axes) {
    return elementwise(x.dtype(), {reduce_axes(Reducer::Sum, as_float(x), axes, each)},
                       [&](const auto& sum) { return finish(sum[0]); });
  };
}

Expr square(const Expr& x) { return x * x; }

Value log_sum_exp(Value input, const std::vector<int>& axes) {
  const Value x = as_float(input);
  // An infinite shift would turn the infinities themselves into NaN.
  const Value shift =
      elementwise(DType::F32, {reduce_axes(Reducer::Max, x, axes)},
                  [](const auto& top) { return select(abs(top[0]) < kInfinity, top[0], 0); });
  const Value terms =
      elementwise(DType::F32, {x, shift}, [](const auto& e) { return exp(e[0] - e[1]); });
  return elementwise(input.dtype(), {reduce_axes(Reducer::Sum, terms, axes), shift},
                     [](const auto& e) { return log(e[0]) + e[1]; });
}

Value arg_extreme(Lowering& c, Reducer reducer) {
  const Value x = c.input(0);
  const int axis = normalize_axis(c.node.integer("axis", 0), x.rank());
  const Value result = position_of_extreme(reducer, x, axis, c.node.flag("select_last_index"));
  if (c.node.flag("keepdims", true)) return result;
  return reshape(result, join(part(x.shape(), 0, axis), part(x.shape(), axis + 1)));
}

Value hardmax(Lowering& c) {
  Value x = c.input(0);
  if (x.empty()) return x;
  const bool flattens = c.node.version < 13;
  const int axis = normalize_axis(c.node.integer("axis", flattens ? 1 : -1), x.rank());
  if (flattens) x = reshape(x, join(part(x.shape(), 0, axis), {product(part(x.shape(), axis))}));
  const Value best = position_of_extreme(Reducer::Max, x, axis, false);
  const Value hot = c.graph.map(
      x.dtype(), x.shape(), [&](const Index& i) { return equal(best.broadcast_at(i), i[axis]); });
  return reshape(hot, c.input(0).shape());
}

// No kernel combines float64, so each step doubles the stretch that an element has taken in.
Value scan_float64(Reducer reducer, Value x, int axis) {
  const auto merge = reducer == Reducer::Sum ? float64_sum : float64_product;
  for (int64_t reach = 1; reach < x.dim(axis); reach *= 2) {
    const auto step = [&](Index i) {
      const Expr own = x.at(i);
      i[axis] = i[axis] - reach;
      return select(i[axis] >= 0, merge(x.at(i, i[axis] >= 0), own), own);
    };
    x = x.graph().map(DType::F64, x.shape(), step, Placement::Stored);
  }
  return x;
}

Value cumulative(Lowering& c, Reducer reducer) {
  const Value x = c.input(0);
  require(c.input(1).size() == 1, "the axis must have exactly one element");
  const int axis = axes_of(c.integers(1), x.rank())[0];
  const auto oriented = [&](Value v) {
    return c.node.flag("reverse") ? slice(v, axis, v.dim(axis) - 1, v.dim(axis), -1) : v;
  };
  const bool wide = x.dtype() == DType::F64;
  const Expr neutral =
      wide ? float64_literal(reducer == Reducer::Sum ? 0 : 1) : neutral_element(reducer, x.dtype());
  const Value source = oriented(x);
  const Value terms = c.graph.map(x.dtype(), x.shape(), [&](Index i) {
    if (!c.node.flag("exclusive")) return source.at(i);
    i[axis] = i[axis] - 1;
    return select(i[axis] >= 0, source.at(i, i[axis] >= 0), neutral);
  });
  return oriented(wide ? scan_float64(reducer, terms, axis) : scan(reducer, terms, axis));
}

}  // namespace

void add_reductions(OperatorTable& t) {
  t.add_value("ArgMax", [](Lowering& c) { return arg_extreme(c, Reducer::Max); })
      .opsets(1, 13)
      .reads("axis keepdims? select_last_index?");
  t.add_value("ArgMin", [](Lowering& c) { return arg_extreme(c, Reducer::Min); })
      .opsets(1, 13)
      .reads("axis keepdims? select_last_index?");
  t.add_value("CumProd", [](Lowering& c) { return cumulative(c, Reducer::Product); })
      .opsets(1, 26)
      .ports(2)
      .reads("exclusive? reverse?")
      .float64();
  t.add_value("CumSum", [](Lowering& c) { return cumulative(c, Reducer::Sum); })
      .opsets(1, 14)
      .ports(2)
      .reads("exclusive? reverse?")
      .float64();
  t.add_value("Hardmax", hardmax).opsets(1, 13).reads("axis");
  add(t, "ReduceL1", plain(Reducer::Sum, abs)).opsets(1, 18);
  add(t, "ReduceL2", of_sum(sqrt, square)).opsets(1, 18);
  add(t, "ReduceLogSum", of_sum(log, [](const Expr& x) { return x; })).opsets(1, 28);
  add(t, "ReduceLogSumExp", log_sum_exp).opsets(1, 28);
  add(t, "ReduceMax", plain(Reducer::Max)).opsets(1, 20);
  add(t, "ReduceMean", mean).opsets(1, 18);
  add(t, "ReduceMin", plain(Reducer::Min)).opsets(1, 20);
  add(t, "ReduceProd", plain(Reducer::Product)).opsets(1, 18);
  add(t, "ReduceSum", plain(Reducer::Sum)).opsets(1, 13);
  add(t, "ReduceSumSquare", plain(Reducer::Sum, square)).opsets(1, 18);
}

}  // namespace fuselage::onnx
