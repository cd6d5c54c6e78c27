#pragma once

#include "onnx/lowering.h"
#include "primitives/convolution.h"

namespace fuselage::onnx {

// What the functions below read.
inline constexpr std::string_view kWindowAttributes =
    "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER| ceil_mode? dilations kernel_shape pads strides";

// Reads strides, dilations and pads for a window over a tensor of shape `input`. The output size,
// and the padding that auto_pad derives from it, are left to the caller.
Window window_attributes(const Node& node, const Shape& input, const Shape& kernel);
bool pads_to_same(const Node& node);
// Splits `total` between the two ends of an axis, as auto_pad says.
void share_padding(const Node& node, Window& window, size_t axis, const Dim& total);
// The whole window, with auto_pad and ceil_mode applied.
Window window_of(const Node& node, const Shape& input, const Shape& kernel);
// Checks the operands of a convolution against its attributes, and applies it without bias.
Value convolution_of(const Node& node, Value x, Value weights, DType dtype,
                     const ProductTerms& terms = {});

}  // namespace fuselage::onnx
