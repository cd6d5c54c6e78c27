#include "ep/partition.h"

#include <gtest/gtest.h>

namespace fuselage::ep {
namespace {

using Partitions = std::vector<std::vector<size_t>>;
Partitions split(const std::vector<PartitionNode>& nodes) { return partition(nodes); }

TEST(Partition, SplitsWhereAPathLeavesAndComesBack) {
  EXPECT_EQ(split({{true, {}}, {false, {0}}, {true, {0, 1}}, {true, {0}}}),
            (Partitions{{0, 3}, {2}}));
}

TEST(Partition, StaysWholeAroundOutsideNodesAtItsEdges) {
  EXPECT_EQ(split({{true, {}}, {false, {}}, {true, {1}}, {false, {0}}, {true, {0, 2}}}),
            (Partitions{{0, 2, 4}}));
  EXPECT_EQ(split({{false, {}}}), Partitions{});
}

TEST(Partition, HandlesAChainOfAMillionNodes) {
  std::vector<PartitionNode> chain{{true, {}}};
  for (size_t i = 1; i < 1'000'000; ++i) chain.push_back({i % 1000 != 999, {i - 1}});
  EXPECT_EQ(split(chain).size(), 1000);
}

}  // namespace
}  // namespace fuselage::ep
