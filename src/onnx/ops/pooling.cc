// Pooling.
#include <algorithm>

#include "onnx/ops/window.h"
#include "primitives/reduce.h"
#include "primitives/scatter.h"

namespace fuselage::onnx {
namespace {

// The node's window, or for a global pool the whole image.
Window pool_window(const Lowering& c) {
  const Value x = c.input(0);
  if (!c.node.op.starts_with("Global")) {
    const std::vector<int64_t> kernel = c.node.integers("kernel_shape");
    return window_of(c.node, x.shape(), {kernel.begin(), kernel.end()});
  }
  require(x.rank() >= 2, "the input must have a batch and a channel axis");
  const Shape image = part(x.shape(), 2);
  const Shape ones(image.size(), 1);
  const Shape zeros(image.size(), 0);
  return {image, image, ones, ones, zeros, zeros, ones};
}

using WindowTerm =
    std::function<Expr(const Expr& element, const Index& output, const Index& source)>;

// Combines `term` over the taps that fall inside the image.
Value pool(Value x, const Window& window, Reducer reducer, DType dtype, const WindowTerm& term) {
  return reduce(x.graph(), reducer, dtype, join(part(x.shape(), 0, 2), window.output),
                window.kernel, [&](const Index& i, const Index& offset) {
                  const Window::Tap tap = window.tap(part(i, 2), offset);
                  const Expr element = x.at(join(part(i, 0, 2), tap.coords), tap.inside);
                  return select(tap.inside, term(element, i, tap.coords),
                                neutral_element(reducer, dtype));
                });
}

Expr unchanged(const Expr& element, const Index& /*output*/, const Index& /*source*/) {
  return element;
}

// The window along the axes from `first` up to `end`, over the image of `x`.
Window along_axes(const Window& window, size_t first, size_t end, Value x) {
  const Shape image = part(x.shape(), 2);
  const Shape ones(image.size(), 1);
  const Shape zeros(image.size(), 0);
  Window cut{image, ones, ones, ones, zeros, zeros, image};
  for (Shape Window::* member : {&Window::kernel, &Window::strides, &Window::dilations,
                                 &Window::pads_before, &Window::pads_after, &Window::output}) {
    for (size_t axis = first; axis < end; ++axis) (cut.*member)[axis] = (window.*member)[axis];
  }
  return cut;
}

// Whether windows overlap so much that a pass for each axis repays storing its results.
bool is_quicker_by_axes(const Window& window) {
  constexpr double kLeastSaving = 3;
  if (!product(window.kernel).is_constant()) return false;
  double reads = 0;  // for each output
  double results = 1;
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const auto taps = static_cast<double>(window.kernel[axis].hint());
    reads += results * taps;
    results *= window.output[axis].is(1) ? taps : static_cast<double>(window.strides[axis].hint());
  }
  return static_cast<double>(product(window.kernel).hint()) > kLeastSaving * reads;
}

// For a term that depends on the element alone.
Value pool_elements(Value x, const Window& window, Reducer reducer, DType dtype,
                    const WindowTerm& term) {
  const size_t rank = window.kernel.size();
  if (!is_quicker_by_axes(window) || x.empty() || product(window.output) == 0)
    return pool(x, window, reducer, dtype, term);
  const auto at_once = [&](size_t first) {
    return pool(x, along_axes(window, first, rank, x), reducer, dtype, term);
  };
  Value result = at_once(rank - 1);
  for (size_t axis = rank - 1; axis-- > 0;) {
    result = x.graph().with_fallback(
        pool(result, along_axes(window, axis, axis + 1, result), reducer, dtype, unchanged),
        at_once(axis));
  }
  return result;
}

void max_pool(Lowering& c) {
  const Value x = c.input(0);
  const Window window = pool_window(c);
  const Value largest = pool_elements(x, window, Reducer::Max, x.dtype(), unchanged);
  c.set(0, largest);
  if (!c.node.has_output(1)) return;
  // Both sides are rounded, since only one of them may have been through memory.
  const Value first = pool(
      x, window, Reducer::Min, DType::I32, [&](const Expr& v, const Index& i, const Index& source) {
        const Expr same = equal(convert(x.dtype(), v), convert(x.dtype(), largest.at(i)));
        return select(same | is_nan(v), flatten(source, window.input), highest_of(DType::I32));
      });
  c.set(1, c.graph.map(DType::I64, first.shape(), [&](const Index& i) {
    Shape image = window.input;
    Index source = unflatten(clamp(cast(Type::Index, first.at(i)), 0, product(image) - 1), image);
    if (c.node.flag("storage_order")) {
      std::ranges::reverse(source);
      std::ranges::reverse(image);
    }
    return flatten(join(part(i, 0, 2), source), join(part(x.shape(), 0, 2), image));
  }));
}

// How many taps fall inside the image, or inside it and its padding.
Expr tap_count(const Window& w, const Index& position, bool with_padding) {
  Expr count = 1.0F;
  for (size_t axis = 0; axis < position.size(); ++axis) {
    const Expr start = position[axis] * w.strides[axis] - w.pads_before[axis];
    const auto taps_below = [&](const Dim& edge) {
      return clamp((edge - start + w.dilations[axis] - 1) / w.dilations[axis], 0, w.kernel[axis]);
    };
    count = count * (with_padding ? taps_below(w.input[axis] + w.pads_after[axis])
                                  : taps_below(w.input[axis]) - taps_below(0));
  }
  return count;
}

Value average_pool(Lowering& c) {
  const Window window = pool_window(c);
  const Value sum = pool_elements(c.input(0), window, Reducer::Sum, DType::F32, unchanged);
  const bool with_padding = c.node.flag("count_include_pad");
  return c.graph.map(c.output_type(), sum.shape(), [&](const Index& i) {
    return sum.at(i) / max(tap_count(window, part(i, 2), with_padding), 1.0F);
  });
}

Value lp_pool(Lowering& c) {
  const auto p = static_cast<double>(c.node.integer("p", 2));
  require(p > 0, "p must be positive");
  const Value sum =
      pool_elements(c.input(0), pool_window(c), Reducer::Sum, DType::F32,
                    [&](const Expr& v, const Index&, const Index&) { return pow(abs(v), p); });
  return elementwise(c.output_type(), {sum},
                     [&](const auto& v) { return p == 2 ? sqrt(v[0]) : pow(v[0], 1 / p); });
}

Value max_unpool(Lowering& c) {
  const Value x = c.input(0);
  require_shape(c.input(1), x.shape(), "the indices");
  const std::vector<int64_t> kernel = c.node.integers("kernel_shape");
  const Window window = window_attributes(c.node, x.shape(), {kernel.begin(), kernel.end()});
  Shape shape = part(x.shape(), 0, 2);
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    shape.push_back((window.input[axis] - 1) * window.strides[axis] + window.kernel[axis] -
                    window.pads_before[axis] - window.pads_after[axis]);
  }
  if (c.has_input(2)) shape = c.integers(2);
  require(shape.size() == x.rank(), "output_shape must have {} values", x.rank());
  const Value zeros = fill(c.graph, x.dtype(), shape, 0);
  return scatter(zeros, x.shape(), [&](const Index& i) {
    return Update{unflatten(checked_index(c.graph, c.input(1).at(i), zeros.size()), shape),
                  x.at(i)};
  });
}

}  // namespace

void add_pooling(OperatorTable& t) {
  t.add_value("AveragePool", average_pool)
      .opsets(1, 22)
      .reads(kWindowAttributes)
      .reads("count_include_pad?");
  t.add_value("GlobalAveragePool", average_pool)
      .opsets(1, 22)
      .reads(kWindowAttributes)
      .reads("count_include_pad?");
  t.add_value("GlobalLpPool", lp_pool).opsets(2, 22).reads(kWindowAttributes).reads("p");
  t.add("GlobalMaxPool", max_pool).opsets(1, 22).reads(kWindowAttributes).reads("storage_order?");
  t.add_value("LpPool", lp_pool).opsets(2, 22).reads(kWindowAttributes).reads("p");
  t.add("MaxPool", max_pool)
      .opsets(1, 22)
      .ports(1, 2)
      .reads(kWindowAttributes)
      .reads("storage_order?");
  t.add_value("MaxUnpool", max_unpool).opsets(1, 22).ports(3).reads(kWindowAttributes);
}

}  // namespace fuselage::onnx
