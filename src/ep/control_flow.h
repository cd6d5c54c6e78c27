// If, Loop and Scan. ONNX Runtime drives them, with their tensors on the device, and offers their
// subgraphs as graphs of their own.
#pragma once

#include <optional>
#include <string>

#include "ep/ort.h"
#include "onnx/model.h"

namespace fuselage::ep {

bool is_control_flow(const onnx::Node& node);
// Claims the node, or says why not.
std::optional<std::string> claim_control_flow(const OrtNode* node, OrtEpGraphSupportInfo* support);

// The control flow kernels, and the copies that ONNX Runtime puts between providers.
Owned<OrtKernelRegistry> create_kernel_registry();

}  // namespace fuselage::ep
