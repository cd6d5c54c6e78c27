// The order in which the axes of each stored tensor lie in memory.
#include <algorithm>

#include "compile/schedule.h"
#include "kernels/kernel.h"

namespace fuselage {
namespace {

// Orders the axes as they lie in the largest tensor read, so channels-last spreads by itself.
std::vector<int> follow_layout(const Node& node, const MemoryMap& memory) {
  const Expr fetch = dominant_fetch(memory.resolve(node.operands[0].body));
  std::vector<int> order = row_major(node.shape.size());
  std::vector<int> moving;
  std::ranges::copy_if(order, std::back_inserter(moving),
                       [&](int axis) { return stride_along(fetch, axis) != 0; });
  std::vector<int> sorted = moving;
  std::ranges::stable_sort(sorted, std::greater(),
                           [&](int axis) { return stride_along(fetch, axis); });
  for (size_t i = 0; i < moving.size(); ++i) order[moving[i]] = sorted[i];
  return order;
}

bool is_strided(const Node& node, const MemoryMap& memory) {
  const Expr fetch = dominant_fetch(memory.resolve(node.operands[0].body));
  return stride_along(fetch, static_cast<int>(node.shape.size()) - 1) > 1;
}

}  // namespace

MemoryMap lay_out(std::span<const Value> order, std::vector<NodeRole>& roles) {
  MemoryMap memory(roles.size());
  for (const Value value : order) {
    const Node& node = *value.node();
    NodeRole& role = roles[node.id];
    if (!role.stored && node.placement == Placement::Contiguous && is_strided(node, memory)) {
      role.stored = true;
      role.origins.insert(node.origin);
    }
    if (!role.stored) continue;
    const bool movable =
        node.kind == Node::Kind::Map || (node.primitive && as<Kernel>(node)->free_layout());
    const bool fixed = role.output || node.placement == Placement::Stored ||
                       node.placement == Placement::Contiguous;
    memory.store(node, movable && !fixed ? follow_layout(node, memory) : std::vector<int>());
  }
  return memory;
}

}  // namespace fuselage
