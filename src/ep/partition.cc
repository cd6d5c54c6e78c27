#include "ep/partition.h"

#include <algorithm>

namespace fuselage::ep {

std::vector<std::vector<size_t>> partition(std::span<const PartitionNode> nodes) {
  // For each node, how many partitions must have run before its result exists.
  std::vector<size_t> needs(nodes.size());
  std::vector<std::vector<size_t>> partitions;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const bool claimed = nodes[i].claimed;
    needs[i] = claimed ? 1 : 0;
    for (const size_t producer : nodes[i].producers) {
      const bool comes_back = claimed && !nodes[producer].claimed;
      needs[i] = std::max(needs[i], needs[producer] + (comes_back ? 1 : 0));
    }
    if (!claimed) continue;
    partitions.resize(std::max(partitions.size(), needs[i]));
    partitions[needs[i] - 1].push_back(i);
  }
  return partitions;
}

}  // namespace fuselage::ep
