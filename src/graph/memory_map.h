#pragma once

#include "graph/graph.h"

namespace fuselage {

std::vector<int> row_major(size_t rank);
// The element at `address` of a tensor whose axes lie in `order`, from the outermost.
Index coords_at(const Shape& shape, const std::vector<int>& order, const Expr& address);

// Which nodes are in memory, and in what order their axes lie there.
class MemoryMap {
 public:
  explicit MemoryMap(size_t node_count) : stored_(node_count), orders_(node_count) {}

  bool is_stored(const Node& node) const { return stored_[node.id]; }
  // `order` lists axes from the outermost; empty means row-major. Decide before resolving readers.
  void store(const Node& node, std::vector<int> order = {});
  const std::vector<int>& order(const Node& node) const { return orders_[node.id]; }

  Expr address(const Node& node, const Index& coords) const;
  // Inlines the maps that are not stored, and turns the remaining Loads into Fetches.
  Expr resolve(const Expr& expr) const;
  // The distinct Fetches in an operand, once it is resolved.
  std::vector<Expr> fetches(const Operand& operand) const;

 private:
  std::vector<bool> stored_;
  std::vector<std::vector<int>> orders_;
  mutable HashMap<Expr> resolved_;
};

// The Fetch of the largest tensor in a resolved expression, or an undefined Expr.
Expr dominant_fetch(const Expr& resolved);
// The least distance in memory that a change of coordinate `var` can make, or 0 for none.
int64_t stride_along(const Expr& fetch, int var);
// One dispatch. `output` is `root`, or a map of it that is applied as `root` stores.
struct Cluster {
  const Node* root;
  const Node* output;
  std::vector<int> origins;
  std::vector<const Node*> updates;  // small ones, which every workgroup makes before it starts
  Dim when = 1;                      // 0 in the runs in which a later dispatch makes this update
};

}  // namespace fuselage
