// Convolutions, and their transposes.
#include "primitives/convolution.h"

#include "onnx/ops/named_activation.h"
#include "onnx/ops/window.h"
#include "primitives/reduce.h"

namespace fuselage::onnx {
namespace {

Value add_bias(Lowering& c, Value y) {
  if (!c.has_input(2)) return y;
  require_shape(c.input(2), {y.dim(1)}, "the bias");
  return c.graph.map(y.dtype(), y.shape(),
                     [&](const Index& i) { return y.at(i) + c.input(2).at({i[1]}); });
}

Value conv(Lowering& c) {
  return add_bias(c, convolution_of(c.node, c.input(0), c.input(1), c.output_type()));
}

Value fused_conv(Lowering& c) {
  const Value y = conv(c);
  if (c.has_input(3)) require_shape(c.input(3), y.shape(), "the summand");
  return c.graph.map(y.dtype(), y.shape(), [&](const Index& i) {
    return fused_activation(c.node)(c.has_input(3) ? y.at(i) + c.input(3).at(i) : y.at(i));
  });
}

// One axis of a transposed window. Padded output `cell * stride + phase` receives from inputs
// `cell - tap * step`, so only one in `stride` of the kernel's taps is visited.
struct Phases {
  Phases(const Window& window, size_t axis)
      : kernel(window.kernel[axis]),
        stride(window.strides[axis]),
        dilation(window.dilations[axis]),
        step(dilation % stride == 0 ? dilation / stride : 1),
        taps(ceil_div((kernel - 1) * dilation + 1, step * stride)) {}

  // The place in the kernel. Clears `valid` where there is none.
  Expr offset(const Expr& phase, const Expr& tap, Expr& valid) const {
    const Expr distance = phase + tap * (step * stride);
    valid = valid & (distance % dilation < 1) & (distance / dilation < kernel);
    return distance / dilation;
  }

  Dim kernel;
  Dim stride;
  Dim dilation;
  Dim step;
  Dim taps;
};

Window transposed_window(const Node& node, Value x, const Shape& kernel) {
  Window w = window_attributes(node, x.shape(), kernel);
  const size_t rank = kernel.size();
  const std::vector<int64_t> extra = node.integers("output_padding", std::vector<int64_t>(rank));
  const std::vector<int64_t> wanted = part(node.integers("output_shape"), -std::ssize(kernel));
  require(extra.size() == rank, "output_padding must have {} values", rank);
  require(wanted.empty() || wanted.size() == rank, "output_shape must have {} values", rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim full = (w.input[axis] - 1) * w.strides[axis] + extra[axis] +
                     (kernel[axis] - 1) * w.dilations[axis] + 1;
    if (!wanted.empty() || pads_to_same(node)) {
      const Dim size = wanted.empty() ? w.input[axis] * w.strides[axis] : wanted[axis];
      share_padding(node, w, axis, max(full - size, 0));
    }
    w.output.push_back(wanted.empty() ? full - w.pads_before[axis] - w.pads_after[axis]
                                      : wanted[axis]);
    require(w.output.back() > 0, "the padding leaves no output");
  }
  return w;
}

// A convolution of stride 1 that has a set of filters for each phase, interleaved afterwards.
Value conv_transpose(Lowering& c) {
  const Value x = c.input(0);
  const Value weights = c.input(1);
  const Window w = transposed_window(c.node, x, part(weights.shape(), 2));
  const Dim groups = c.node.integer("group", 1);
  require(groups > 0 && x.dim(1) == weights.dim(0) && weights.dim(0) % groups == 0,
          "weights of shape {} in {} groups do not fit an input of shape {}",
          text_of(weights.shape()), groups.hint(), text_of(x.shape()));
  const Dim channels = weights.dim(0) / groups;
  const Dim filters = weights.dim(1);

  std::vector<Phases> axes;
  Shape first_cell;
  Window cells{w.input};
  for (size_t axis = 0; axis < w.input.size(); ++axis) {
    const Phases& p = axes.emplace_back(w, axis);
    first_cell.push_back(w.pads_before[axis] / p.stride);
    cells.kernel.push_back(p.taps);
    cells.strides.emplace_back(1);
    cells.dilations.push_back(p.step);
    cells.pads_before.push_back((p.taps - 1) * p.step - first_cell[axis]);
    cells.pads_after.emplace_back(0);
    cells.output.push_back((w.output[axis] - 1 + w.pads_before[axis]) / p.stride + 1 -
                           first_cell[axis]);
  }
  const Shape sets = join(join({groups}, w.strides), {filters});
  const Value by_phase = c.graph.map(
      weights.dtype(), join({product(sets), channels}, cells.kernel), [&](const Index& i) {
        const Index set = unflatten(i[0], sets);
        Index source = {set[0] * channels + i[1], set.back()};
        Expr valid = true;
        for (size_t axis = 0; axis < axes.size(); ++axis) {
          const Expr tap = axes[axis].taps - 1 - i[axis + 2];
          source.push_back(axes[axis].offset(set[axis + 1], tap, valid));
        }
        return weights.at(source, valid);
      });
  const Value y = convolve(x, by_phase, cells, groups, c.output_type());
  const Shape shape = join({x.dim(0), filters * groups}, w.output);
  return add_bias(c, c.graph.map(y.dtype(), shape, [&](Index i) {
    Index set = {i[1] / filters};
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const Expr padded = i[axis + 2] + w.pads_before[axis];
      set.push_back(padded % w.strides[axis]);
      i[axis + 2] = padded / w.strides[axis] - first_cell[axis];
    }
    i[1] = flatten(join(set, {i[1] % filters}), sets);
    return y.at(i);
  }));
}

Value col2im(Lowering& c) {
  const Value x = c.input(0);
  const Shape block = c.integers(2);
  const Shape image = c.integers(1);
  const Window w = window_of(c.node, join(Shape{1, 1}, image), block);
  const Dim channels = x.dim(1) / product(block);
  require_shape(x, {x.dim(0), channels * product(block), product(w.output)}, "the input");
  std::vector<Phases> axes;
  Shape taps;
  for (size_t axis = 0; axis < block.size(); ++axis)
    taps.push_back(axes.emplace_back(w, axis).taps);
  return reduce(c.graph, Reducer::Sum, x.dtype(), join({x.dim(0), channels}, image), taps,
                [&](const Index& i, const Index& tap) {
                  Index offset = {i[1]};
                  Index position;
                  Expr valid = true;
                  for (size_t axis = 0; axis < axes.size(); ++axis) {
                    const Expr padded = i[axis + 2] + w.pads_before[axis];
                    offset.push_back(axes[axis].offset(padded % w.strides[axis], tap[axis], valid));
                    position.push_back(padded / w.strides[axis] - tap[axis] * axes[axis].step);
                    valid = valid & in_range(position.back(), w.output[axis]);
                  }
                  return x.at(
                      {i[0], flatten(offset, join({channels}, block)), flatten(position, w.output)},
                      valid);
                });
}

}  // namespace

void add_convolution(OperatorTable& t) {
  t.add_value("Col2Im", col2im).opsets(1, 18).ports(3).reads(kWindowAttributes);
  t.add_value("Conv", conv).opsets(1, 22).ports(3).reads(kWindowAttributes).reads("group");
  t.add_value("ConvTranspose", conv_transpose)
      .opsets(1, 22)
      .ports(3)
      .reads(kWindowAttributes)
      .reads("group output_padding output_shape");
  take_fused_activation(t.add_value("FusedConv", fused_conv, kMicrosoft)
                            .ports(4)
                            .reads(kWindowAttributes)
                            .reads("group"));
}

}  // namespace fuselage::onnx
