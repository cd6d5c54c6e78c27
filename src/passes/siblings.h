// What merging products of one activation takes, whether they are dense or quantised.
#pragma once

#include <map>

#include "graph/graph.h"

namespace fuselage {

// Two products with their own epilogues cost no more dispatches than one and a map after it.
inline constexpr size_t kMinSiblings = 3;

// For each node that is read, its reader if that is the only one.
using SoleReaders = std::map<const Node*, const Node*>;

SoleReaders find_sole_readers(const Graph& graph, std::span<const Value> outputs);

// Whether each would write an output of its own, which a merged product needs a copy for.
bool each_makes_an_output(const std::vector<Value>& siblings, std::span<const Value> outputs,
                          const SoleReaders& readers);

// Twins of the siblings, joined along their columns.
Value side_by_side(const std::vector<Value>& siblings);

// Replaces each sibling, with its bias if it has one, by its columns of `merged`. Gives each node
// that it replaced, and what that was.
std::vector<std::pair<Value, Value>> hand_out_columns(Value merged,
                                                      const std::vector<Value>& siblings,
                                                      const SoleReaders& readers);

}  // namespace fuselage
