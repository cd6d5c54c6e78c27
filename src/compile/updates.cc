#include <algorithm>
#include <set>
#include <unordered_map>

#include "compile/schedule.h"
#include "graph/views.h"
#include "kernels/variants.h"

namespace fuselage {
namespace {

void add_reads(const Node& node, const MemoryMap& memory, std::set<int>& ids,
               std::vector<const Node*>& reads) {
  for (const Operand& operand : node.operands) {
    for (const Expr& fetch : memory.fetches(operand)) {
      if (ids.insert(fetch->node->id).second) reads.push_back(fetch->node);
    }
  }
}

std::vector<const Node*> reads_of(const Cluster& cluster, const MemoryMap& memory) {
  std::set<int> ids = {cluster.root->id};
  std::vector<const Node*> reads;
  for (const Node* node : join(cluster.updates, {cluster.root, cluster.output}))
    add_reads(*node, memory, ids, reads);
  return reads;
}

// In which runs a cluster makes an update before it reads it, and in which it reads it unmade.
struct Reading {
  Dim takes = 0;
  Dim needs = 0;
};

Reading reading_of(const Node& root, const Node& update, const MemoryMap& memory) {
  const auto reads = [&](const Operand& operand) {
    return std::ranges::any_of(memory.fetches(operand),
                               [&](const Expr& fetch) { return fetch->node == &update; });
  };
  Reading reading;
  for (const auto& [when, node, finish] : variants_of(root)) {
    bool takes = false;
    bool needs = finish && reads(*finish);
    for (size_t at = 0; at < node->operands.size(); ++at) {
      if (reads(node->operands[at]))
        (node->primitive && as<Kernel>(*node)->takes_updates_to(at) ? takes : needs) = true;
    }
    Dim& share = needs ? reading.needs : reading.takes;
    if (takes || needs) share = share + when;
  }
  return reading;
}

bool has_bindings_for(const Cluster& cluster, const MemoryMap& memory,
                      const BindingBudget& budget) {
  const std::vector<const Node*> reads = reads_of(cluster, memory);
  return budget.allows({reads.begin(), reads.end()}, *cluster.output);
}

}  // namespace

void absorb_updates(Schedule& schedule, const BindingBudget& budget) {
  std::unordered_map<const Node*, Cluster*> unread;
  for (Cluster& cluster : schedule.clusters) {
    const Kernel* kernel = as<Kernel>(*cluster.root);
    if (!unread.empty()) {
      for (const Node* node : reads_of(cluster, schedule.memory)) {
        auto update = unread.extract(node);
        if (!update) continue;
        const Reading reading = reading_of(*cluster.root, *node, schedule.memory);
        const Dim taken = reading.takes * is_small_update(*node);
        Cluster joined = cluster;
        joined.updates.push_back(node);
        if (taken.is(0) || !has_bindings_for(joined, schedule.memory, budget)) continue;
        for (const int origin : update.mapped()->origins) {
          if (std::ranges::count(joined.origins, origin) == 0) joined.origins.push_back(origin);
        }
        cluster = std::move(joined);
        update.mapped()->when = update.mapped()->when - taken;
        // A kernel that may be left out leaves them to the next reader as well.
        const Variants* variants = as<Variants>(*cluster.root);
        if (variants != nullptr && variants->scratch && reading.needs.is(0))
          unread.insert(std::move(update));
      }
    }
    if (kernel != nullptr && kernel->is_repeatable()) unread[cluster.root] = &cluster;
  }
  std::erase_if(schedule.clusters, [](const Cluster& cluster) { return cluster.when.is(0); });
}

}  // namespace fuselage
