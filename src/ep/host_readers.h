// ONNX Runtime usually copies a tensor to the host before a CPU kernel reads it. In two places it
// does not, and the kernel would follow a device tensor's pointer:
// - between the nodes of a .ort model;
// - from the subgraph of a generation operator, such as BeamSearch, to that operator.
// There, partitions give their outputs host memory. Where the memory is not theirs to choose, nodes
// are left to the CPU. So are those that share an overridable initializer with the CPU: they would
// get a duplicate of it, which no Run can feed.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace fuselage::ep {

struct PlacedNode {
  enum class Place : uint8_t { Cpu, Partition, Kernel };  // a kernel is control flow or a copy
  Place place = Place::Cpu;
  bool alone = false;            // an EPContext node, which is a partition by itself
  bool keeps_constants = false;  // whether ONNX Runtime must go on passing them to such a node
  bool needs_gpu = false;        // the CPU provider cannot run it
  size_t gpu = 0;                // among the session's
  std::vector<std::string> host_inputs;  // those that even our kernel reads on the host
  std::vector<std::string> device_inputs;
  std::vector<std::string> compiled_inputs;  // constants that a partition keeps for itself
  std::vector<std::string> overridable;  // the inputs that are initializers which a Run may feed
  std::vector<std::string> outputs;
  std::string reason;  // why it has been moved to the CPU
};

struct MissingCopies {
  bool between_nodes = false;
  bool of_outputs = false;
  bool beside_optional = false;  // If crashes when it copies any output beside an empty optional
};

// Moves nodes to the CPU as needed, and gives the values that must be made in host memory.
std::set<std::string> serve_host_readers(std::span<PlacedNode> nodes,
                                         const std::set<std::string>& graph_outputs,
                                         MissingCopies missing);

}  // namespace fuselage::ep
