#include "onnx/ops/window.h"

#include "primitives/convolution.h"

namespace fuselage::onnx {

namespace {

// Stores quantised weights with their input channels last, the order in which products read them.
Value reorder_quantized(Value weights) {
  if (!weights->constant || weights->placement != Placement::Inline) return weights;
  const auto reordered = [&](const Expr& load) {
    if (load->op != Op::Load || Value(load->node).shape() != weights.shape()) return load;
    const Value stored = place(move_axis(Value(load->node), 1, -1), Placement::Stored);
    return move_axis(stored, -1, 1).at(part(load->args, 0, -1), load->args.back());
  };
  return weights.graph().map(
      weights.dtype(), weights.shape(),
      [&](const Index&) { return rewrite(weights->operands[0].body, reordered); },
      Placement::Inline);
}

}  // namespace

Window window_attributes(const Node& node, const Shape& input, const Shape& kernel) {
  const size_t rank = kernel.size();
  require(rank > 0 && input.size() == rank + 2,
          "an input of rank {} does not fit a kernel of rank {}", input.size(), rank);
  for (const Dim& size : kernel) require(size > 0, "the kernel is empty");
  const std::vector<int64_t> declared = node.integers("kernel_shape");
  require(declared.empty() || Shape(declared.begin(), declared.end()) == kernel,
          "kernel_shape does not match the weights");
  const auto read = [&](std::string_view name, size_t count, int64_t least) {
    std::vector<int64_t> values = node.integers(name);
    if (values.empty()) values.assign(count, least);
    require(values.size() == count, "{} has {} values, not {}", name, values.size(), count);
    for (const int64_t value : values)
      require(value >= least && value < (1 << 24), "{} has the value {}", name, value);
    return Shape(values.begin(), values.end());
  };
  const Shape pads = read("pads", 2 * rank, 0);
  const Shape used = node.text("auto_pad", "NOTSET") == "VALID" ? Shape(2 * rank, 0) : pads;
  return {part(input, 2),
          kernel,
          read("strides", rank, 1),
          read("dilations", rank, 1),
          part(used, 0, std::ssize(kernel)),
          part(used, std::ssize(kernel))};
}

bool pads_to_same(const Node& node) {
  const std::string mode = node.text("auto_pad", "NOTSET");
  return mode == "SAME_UPPER" || mode == "SAME_LOWER";
}

void share_padding(const Node& node, Window& window, size_t axis, const Dim& total) {
  const bool upper = node.text("auto_pad", "NOTSET") == "SAME_UPPER";
  window.pads_before[axis] = upper ? total / 2 : total - total / 2;
  window.pads_after[axis] = total - window.pads_before[axis];
}

Window window_of(const Node& node, const Shape& input, const Shape& kernel) {
  Window w = window_attributes(node, input, kernel);
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const Dim reach = (kernel[axis] - 1) * w.dilations[axis] + 1;
    const Dim& stride = w.strides[axis];
    if (pads_to_same(node)) {
      const Dim covered = (ceil_div(w.input[axis], stride) - 1) * stride + reach;
      share_padding(node, w, axis, max(covered - w.input[axis], 0));
    }
    const Dim room = w.input[axis] + w.pads_before[axis] + w.pads_after[axis] - reach;
    Dim count = room / stride + 1;
    if (node.flag("ceil_mode")) {
      count = ceil_div(room, stride) + 1;
      // The last window may not start in the padding.
      if ((count - 1) * stride >= w.input[axis] + w.pads_before[axis]) count = count - 1;
    }
    require(count >= 0, "the kernel is larger than the padded input");
    w.output.push_back(count);
  }
  return w;
}

Value convolution_of(const Node& node, Value x, Value weights, DType dtype,
                     const ProductTerms& terms) {
  const Window window = window_of(node, x.shape(), part(weights.shape(), 2));
  const Dim groups = node.integer("group", 1);
  require(groups > 0 && x.dim(1) == weights.dim(1) * groups && weights.dim(0) % groups == 0,
          "weights of shape {} in {} groups do not fit an input of shape {}",
          text_of(weights.shape()), groups.hint(), text_of(x.shape()));
  return convolve(x, reorder_quantized(weights), window, groups, dtype, terms);
}

}  // namespace fuselage::onnx
