// How many storage bindings a dispatch takes, and how many it may.
#pragma once

#include <set>

#include "base/target.h"
#include "graph/graph.h"

namespace fuselage {

// How many bindings a tensor takes: one larger than the limit is bound as several pages.
int page_count(const Node& node, const Target& target);

using NodeSet = std::set<const Node*>;

class BindingBudget {
 public:
  explicit BindingBudget(const Target& target) : target_(target) {}

  // Whether one dispatch can bind `sources` beside `output` and the fault flag.
  bool allows(const NodeSet& sources, const Node& output) const;
  // The same for what the node's operands name directly.
  bool allows(const Node& node) const;

 private:
  int pages(const Node& node) const;

  const Target& target_;
  mutable std::unordered_map<const Node*, int> pages_;
};

}  // namespace fuselage
