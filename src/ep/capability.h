#pragma once

#include <set>
#include <string>
#include <vector>

#include "ep/ort.h"
#include "ep/report.h"
#include "ep/spread.h"
#include "ep/supplied_weights.h"

namespace fuselage::ep {

struct Claim {
  std::vector<DeclinedNode> declined;
  std::set<size_t> taken;             // the ids of nodes that had a provider already
  std::set<std::string> host_values;  // partitions must make these in host memory
  std::string refusal;                // if set, the session cannot work, and Compile must say so
  std::map<std::string, size_t> later_gpus;  // by value, for those not made on the session's first
  int64_t bytes_without_room = 0;            // of weights that are left to the CPU
};

// Tells ONNX Runtime which nodes of one graph run here.
Claim claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* support, const Options& options,
                  SuppliedWeights& supplied, Spreader& spreader);

// Tells a graph from the others of its model, and stays the same each time it is offered.
std::string graph_key(const OrtGraph* graph);

}  // namespace fuselage::ep
