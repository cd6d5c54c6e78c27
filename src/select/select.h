// Gives every logical primitive a kernel. Only this folder knows tiles, costs and devices' habits.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/target.h"
#include "graph/memory_map.h"
#include "select/rates.h"

namespace fuselage {

// One decision that selection made.
struct Choice {
  int origin;
  std::string setting;  // such as "product.tile"
  std::string chosen;
  std::vector<std::string> candidates;
};

// By setting. Each applies wherever it is among the candidates.
using ForcedChoices = std::map<std::string, std::string, std::less<>>;

// The symbols for which the value 1 would allow much better kernels and fusions than variants give.
std::set<int> token_symbols(const Graph& graph, std::span<const Value> outputs);

std::vector<Choice> select_kernels(Graph& graph, std::span<const Value> outputs,
                                   const Target& target, const ForcedChoices& forced,
                                   const Rates& rates = {});
// Once the graph is scheduled: gives a kernel to those stored maps that the plain one would not
// suit.
std::vector<Choice> select_maps(Graph& graph, std::span<const Cluster> clusters,
                                const MemoryMap& memory, const Target& target,
                                const ForcedChoices& forced);

}  // namespace fuselage
