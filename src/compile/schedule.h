// Decides which tensors are stored, how they lie in memory, and what each dispatch does.
#pragma once

#include <span>

#include "graph/bindings.h"
#include "graph/memory_map.h"

namespace fuselage {

struct Schedule {
  MemoryMap memory;
  std::vector<Cluster> clusters;  // in the order in which they run
};

// `outputs` are distinct maps or kernels, and are stored in row-major order. Without `fusion`, only
// views are folded into their readers.
Schedule schedule(const Graph& graph, std::span<const Value> outputs, const Target& target,
                  bool fusion);

// The rest are its stages.

// By node id.
struct NodeRole {
  bool output = false;
  bool stored = false;
  std::set<int> origins;  // of all that is inlined into a stored node
};

// Marks the nodes that are stored. The other maps are inlined into their readers.
void choose_stored(std::span<const Value> order, std::vector<NodeRole>& roles, const Target& target,
                   bool fusion);
// Also stores the Contiguous maps that turn out not to be.
MemoryMap lay_out(std::span<const Value> order, std::vector<NodeRole>& roles);
// Moves small updates, such as a token's entry in a cache, into the kernel that first reads them.
void absorb_updates(Schedule& schedule, const BindingBudget& budget);

}  // namespace fuselage
