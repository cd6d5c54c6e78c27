#pragma once

#include "onnx/model.h"

namespace fuselage::onnx {

// Large byte tensors that repeat an earlier one in another shape, each with that one's value.
// ONNX Runtime makes such a copy when it folds the Reshape that ties a quantised embedding to the
// output layer. Twins are left reading one source, a file if either has one.
std::map<int, int> join_twin_weights(Model& model);

}  // namespace fuselage::onnx
