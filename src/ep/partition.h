#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace fuselage::ep {

struct PartitionNode {
  bool claimed = false;
  std::vector<size_t> producers;  // positions of earlier nodes
};

// Groups the claimed nodes of a topologically sorted graph into as few partitions as can each run
// as one step: no path leaves a partition and comes back to it. Takes linear time.
std::vector<std::vector<size_t>> partition(std::span<const PartitionNode> nodes);

}  // namespace fuselage::ep
