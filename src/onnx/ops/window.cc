#include "onnx/ops/window.h"

#include "kernels/conv/conv.h"

namespace fuselage::onnx {

Window window_of(const Node& node, Value x, const Shape& kernel) {
  const size_t rank = kernel.size();
  require(rank > 0 && x.rank() == rank + 2, "an input of rank {} does not fit a kernel of rank {}",
          x.rank(), rank);
  const auto read = [&](std::string_view name, size_t count, int64_t least) {
    std::vector<int64_t> values = node.integers(name);
    if (values.empty()) values.assign(count, least);
    require(values.size() == count, "{} has {} values, not {}", name, values.size(), count);
    for (const int64_t value : values)
      require(value >= least && value < (1 << 24), "{} has the value {}", name, value);
    return Shape(values.begin(), values.end());
  };
  const Shape pads = read("pads", 2 * rank, 0);
  Window w{part(x.shape(), 2),
           kernel,
           read("strides", rank, 1),
           read("dilations", rank, 1),
           part(pads, 0, std::ssize(kernel)),
           part(pads, std::ssize(kernel))};
  const std::string mode = node.text("auto_pad", "NOTSET");
  const bool same = mode == "SAME_UPPER" || mode == "SAME_LOWER";
  require(same || mode == "VALID" || mode == "NOTSET" || mode.empty(), "auto_pad is \"{}\"", mode);
  for (size_t axis = 0; axis < rank; ++axis) {
    require(kernel[axis] > 0, "the kernel is empty");
    const Dim reach = (kernel[axis] - 1) * w.dilations[axis] + 1;
    const Dim& stride = w.strides[axis];
    if (same) {
      const Dim total =
          max((ceil_div(w.input[axis], stride) - 1) * stride + reach - w.input[axis], 0);
      w.pads_before[axis] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
      w.pads_after[axis] = total - w.pads_before[axis];
    } else if (mode == "VALID") {
      w.pads_before[axis] = w.pads_after[axis] = 0;
    }
    const Dim room = w.input[axis] + w.pads_before[axis] + w.pads_after[axis] - reach;
    Dim count = room / stride + 1;
    if (node.integer("ceil_mode", 0) != 0) {
      count = ceil_div(room, stride) + 1;
      // The last window may not start in the padding.
      if ((count - 1) * stride >= w.input[axis] + w.pads_before[axis]) count = count - 1;
    }
    require(count >= 0, "the kernel is larger than the padded input");
    w.output.push_back(count);
  }
  return w;
}

Value convolution_of(const Node& node, Value x, Value weights, DType dtype) {
  const Shape kernel = part(weights.shape(), 2);
  const Window window = window_of(node, x, kernel);
  const std::vector<int64_t> declared = node.integers("kernel_shape");
  require(declared.empty() || Shape(declared.begin(), declared.end()) == kernel,
          "kernel_shape does not match the weights");
  const Dim groups = node.integer("group", 1);
  require(groups > 0 && x.dim(1) == weights.dim(1) * groups && weights.dim(0) % groups == 0,
          "weights of shape {} in {} groups do not fit an input of shape {}",
          text_of(weights.shape()), groups.hint(), text_of(x.shape()));
  return convolve(x, weights, window, groups, dtype);
}

}  // namespace fuselage::onnx
