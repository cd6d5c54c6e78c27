#pragma once

#include "onnx/model.h"

namespace fuselage::onnx {

// Some operators change an input where it lies, even if nothing takes the output that stands for it
// (Operator::updates). This adds such results to the end of the model's outputs, and gives for each
// the position of the input whose memory it must be written to.
std::vector<size_t> expose_updated_inputs(Model& model);
bool updates_inputs(const Node& node);

}  // namespace fuselage::onnx
