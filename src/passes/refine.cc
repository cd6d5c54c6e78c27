#include "passes/passes.h"

namespace fuselage {

void refine_primitives(Graph& graph, std::span<const Value> outputs) {
  std::vector<bool> seen;
  for (bool changed = true; changed;) {
    changed = false;
    seen.resize(graph.node_count());
    for (const Value value : graph.live_nodes(outputs)) {
      if (!value->primitive || seen[value->id]) continue;
      seen[value->id] = true;
      graph.set_origin(value->origin);
      const Value better = value->primitive->refine(value);
      if (!better || better.node() == value.node()) continue;
      graph.replace(value, better);
      changed = true;
    }
  }
}

}  // namespace fuselage
