#include "compile/schedule.h"

#include "kernels/kernel.h"

namespace fuselage {
namespace {

// Makes a stored map the epilogue of a kernel where it can.
class Clusterer {
 public:
  Clusterer(std::span<const Value> order, std::vector<NodeRole>& roles, const MemoryMap& memory,
            const BindingBudget& budget)
      : order_(order),
        roles_(roles),
        memory_(memory),
        budget_(budget),
        fetches_(roles.size()),
        readers_(roles.size()) {
    for (const Value value : order) {
      if (!roles[value->id].stored) continue;
      for (const Operand& operand : value->operands) {
        for (const Expr& fetch : memory.fetches(operand)) {
          fetches_[value->id].push_back(fetch);
          ++readers_[fetch->node->id];
        }
      }
    }
  }

  std::vector<Cluster> form(bool epilogues) {
    std::vector<Cluster> clusters;
    std::vector<bool> absorbed(roles_.size());
    for (const Value value : order_) {
      const Node& node = *value.node();
      if (!roles_[node.id].stored || node.operands.empty()) continue;
      const Node* host = epilogues && node.kind == Node::Kind::Map ? host_for(node) : nullptr;
      std::set<int>& origins = roles_[node.id].origins;
      if (host != nullptr) {
        absorbed[host->id] = true;
        origins.merge(roles_[host->id].origins);
      }
      clusters.push_back({host != nullptr ? host : &node, &node, {origins.begin(), origins.end()}});
    }
    std::erase_if(clusters, [&](const Cluster& cluster) { return absorbed[cluster.output->id]; });
    return clusters;
  }

 private:
  // The latest kernel that `map` alone reads, and only at the address that it writes itself.
  const Node* host_for(const Node& map) const {
    const Expr own = memory_.address(map, coordinates(map.shape));
    const Node* best = nullptr;
    for (const Expr& fetch : fetches_[map.id]) {
      const Node& kernel = *fetch->node;
      if (!kernel.primitive || !as<Kernel>(kernel)->takes_epilogue() || roles_[kernel.id].output ||
          readers_[kernel.id] != 1 || kernel.constant != map.constant ||
          !fetch->args[0].same_as(own) || !fetch->args[1].is_true() ||
          product(kernel.shape).hash() != product(map.shape).hash()) {
        continue;
      }
      NodeSet bound;
      for (const Expr& read : fetches_[kernel.id]) bound.insert(read->node);
      for (const Expr& read : fetches_[map.id]) bound.insert(read->node);
      bound.erase(&kernel);
      if (budget_.allows(bound, map) && (best == nullptr || kernel.origin > best->origin))
        best = &kernel;
    }
    return best;
  }

  std::span<const Value> order_;
  std::vector<NodeRole>& roles_;
  const MemoryMap& memory_;
  const BindingBudget& budget_;
  std::vector<std::vector<Expr>> fetches_;
  std::vector<int> readers_;
};

}  // namespace

Schedule schedule(const Graph& graph, std::span<const Value> outputs, const Target& target,
                  bool fusion) {
  const std::vector<Value> order = graph.live_nodes(outputs);
  std::vector<NodeRole> roles(graph.node_count());
  for (const Value output : outputs) roles[output->id].output = true;
  choose_stored(order, roles, target, fusion);

  const BindingBudget budget(target);
  Schedule result{lay_out(order, roles)};
  result.clusters = Clusterer(order, roles, result.memory, budget).form(fusion);
  if (fusion) absorb_updates(result, budget);
  return result;
}

}  // namespace fuselage
