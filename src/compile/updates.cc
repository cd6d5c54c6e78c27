#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "compile/schedule.h"
#include "graph/views.h"
#include "kernels/variants.h"

namespace fuselage {
namespace {

// Every workgroup repeats them, which must cost less than a dispatch.
constexpr int64_t kMaxUpdatedElements = 4096;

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

bool takes(const Node& kernel, const Node& update, const MemoryMap& memory) {
  bool taken = false;
  for (size_t at = 0; kernel.primitive && at < kernel.operands.size(); ++at) {
    const bool reads =
        std::ranges::any_of(memory.fetches(kernel.operands[at]),
                            [&](const Expr& fetch) { return fetch->node == &update; });
    if (reads && !as<Kernel>(kernel)->takes_updates_to(at)) return false;
    taken |= reads;
  }
  return taken;
}

bool has_bindings_for(const Cluster& cluster, const MemoryMap& memory,
                      const BindingBudget& budget) {
  const std::vector<const Node*> reads = reads_of(cluster, memory);
  return budget.allows({reads.begin(), reads.end()}, *cluster.output);
}

}  // namespace

void absorb_updates(Schedule& schedule, const BindingBudget& budget) {
  std::unordered_map<const Node*, Cluster*> unread;
  std::unordered_set<const Node*> absorbed;
  for (Cluster& cluster : schedule.clusters) {
    const Kernel* kernel = as<Kernel>(*cluster.root);
    if (!unread.empty()) {
      for (const Node* node : reads_of(cluster, schedule.memory)) {
        auto update = unread.extract(node);
        if (!update || !takes(*cluster.root, *node, schedule.memory)) continue;
        Cluster joined = cluster;
        joined.updates.push_back(node);
        const Dim elements = product(node->operands[0].extents);
        if (!elements.is_constant() || elements > kMaxUpdatedElements ||
            !has_bindings_for(joined, schedule.memory, budget))
          continue;
        for (const int origin : update.mapped()->origins) {
          if (std::ranges::count(joined.origins, origin) == 0) joined.origins.push_back(origin);
        }
        cluster = std::move(joined);
        // A kernel that may be left out leaves them to the next reader as well.
        if (const Variants* variants = as<Variants>(*cluster.root);
            variants != nullptr && variants->scratch) {
          unread.insert(std::move(update));
        } else {
          absorbed.insert(node);
        }
      }
    }
    if (kernel != nullptr && kernel->is_repeatable()) unread[cluster.root] = &cluster;
  }
  std::erase_if(schedule.clusters,
                [&](const Cluster& cluster) { return absorbed.contains(cluster.root); });
}

}  // namespace fuselage
