#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "graph/views.h"
#include "passes/passes.h"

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

std::vector<const Node*> reads_of(const Group& group, const MemoryMap& memory) {
  std::set<int> ids = {group.root->id};
  std::vector<const Node*> reads;
  for (const Node* node : join(group.updates, {group.root, group.output}))
    add_reads(*node, memory, ids, reads);
  return reads;
}

bool takes(const Node& kernel, const Node& update, const MemoryMap& memory) {
  bool taken = false;
  for (size_t at = 0; kernel.primitive && at < kernel.operands.size(); ++at) {
    const bool reads =
        std::ranges::any_of(memory.fetches(kernel.operands[at]),
                            [&](const Expr& fetch) { return fetch->node == &update; });
    if (reads && !kernel.primitive->takes_updates_to(at)) return false;
    taken |= reads;
  }
  return taken;
}

bool has_bindings_for(const Group& group, const MemoryMap& memory, const Target& target) {
  int bindings = window_count(*group.output, target) + 1;  // and the fault flag
  for (const Node* node : reads_of(group, memory)) bindings += window_count(*node, target);
  return bindings <= target.max_storage_buffers;
}

}  // namespace

void absorb_updates(Schedule& schedule, const Target& target) {
  std::unordered_map<const Node*, Group*> unread;
  std::unordered_set<const Node*> absorbed;
  for (Group& group : schedule.groups) {
    const Primitive* primitive = group.root->primitive.get();
    if (!unread.empty()) {
      for (const Node* node : reads_of(group, schedule.memory)) {
        const auto update = unread.extract(node);
        if (!update || !takes(*group.root, *node, schedule.memory)) continue;
        Group joined = group;
        joined.updates.push_back(node);
        if (product(node->operands[0].extents) > kMaxUpdatedElements ||
            !has_bindings_for(joined, schedule.memory, target)) {
          continue;
        }
        for (const int origin : update.mapped()->origins) {
          if (std::ranges::count(joined.origins, origin) == 0) joined.origins.push_back(origin);
        }
        group = std::move(joined);
        absorbed.insert(node);
      }
    }
    if (primitive != nullptr && primitive->is_repeatable()) unread[group.root] = &group;
  }
  std::erase_if(schedule.groups, [&](const Group& group) { return absorbed.contains(group.root); });
}

}  // namespace fuselage
