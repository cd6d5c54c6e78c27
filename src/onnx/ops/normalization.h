#pragma once

#include "graph/graph.h"

namespace fuselage::onnx {

Value log_softmax(Value x);  // along the last axis

}  // namespace fuselage::onnx
