#pragma once

#include "kernels/conv/window.h"
#include "onnx/lowering.h"

namespace fuselage::onnx {

// Reads strides, dilations, pads, auto_pad and ceil_mode for a window over `x`.
Window window_of(const Node& node, Value x, const Shape& kernel);
// Checks the operands of a convolution against its attributes, and applies it without bias.
Value convolution_of(const Node& node, Value x, Value weights, DType dtype);

}  // namespace fuselage::onnx
