#pragma once

#include <set>
#include <string>
#include <vector>

#include "ep/ort.h"
#include "ep/report.h"
#include "ep/supplied_weights.h"

namespace fuselage::ep {

struct Claim {
  std::vector<DeclinedNode> declined;
  std::set<std::string> host_values;  // partitions must make these in host memory
  std::string refusal;                // if set, the session cannot work, and Compile must say so
};

// Tells ONNX Runtime which nodes of one graph run here.
Claim claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* support,
                  const std::set<std::string>& cpu_nodes, SuppliedWeights& supplied);

// Tells a graph from the others of its model, and stays the same each time it is offered.
std::string graph_key(const OrtGraph* graph);

}  // namespace fuselage::ep
