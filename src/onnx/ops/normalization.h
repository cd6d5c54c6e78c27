#pragma once

#include "onnx/lowering.h"

namespace fuselage::onnx {

Value log_softmax(Value x);  // along the last axis
// Over the axes from `axis` on.
Value scaled_rms_norm(Value x, int axis, float epsilon, Value gain, DType dtype);

}  // namespace fuselage::onnx
