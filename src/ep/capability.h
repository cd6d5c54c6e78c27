#pragma once

#include <set>
#include <string>
#include <vector>

#include "ep/ort.h"
#include "ep/report.h"

namespace fuselage::ep {

// Tells ONNX Runtime which nodes of one graph run here, and returns the others.
std::vector<DeclinedNode> claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* support,
                                      const std::set<std::string>& cpu_nodes);

// Tells a graph from the others of its model, and stays the same each time it is offered.
std::string graph_key(const OrtGraph* graph);

}  // namespace fuselage::ep
