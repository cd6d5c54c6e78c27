// If, Loop and Scan. ONNX Runtime drives them, with their tensors on the device, and offers their
// subgraphs as graphs of their own.
#pragma once

#include <optional>
#include <string>

#include "ep/ort.h"
#include "onnx/model.h"

namespace fuselage::ep {

bool is_control_flow(const onnx::Node& node);
// For a node that has a kernel here: how many of its leading inputs are read on the host.
size_t count_host_inputs(const onnx::Node& node);
std::optional<std::string> reason_for_no_kernel(const OrtNode* node,
                                                OrtEpGraphSupportInfo* support);

// The control flow kernels, and the copies that ONNX Runtime puts between providers.
Owned<OrtKernelRegistry> create_kernel_registry();

}  // namespace fuselage::ep
