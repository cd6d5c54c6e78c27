#include "compile/slots.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace fuselage {
namespace {

TEST(Slots, AreAsFewAsCanBeAndNeverHoldTwoLiveTensors) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Lifetime> tensors;
    for (int step = 0; step < 30; step += static_cast<int>(random() % 2)) {
      tensors.push_back(
          {step, step + static_cast<int>(random() % 7), 1 + static_cast<int64_t>(random() % 1000)});
    }
    const std::vector<int> slots = assign_slots(tensors);
    std::vector<int64_t> sizes(std::ranges::max(slots) + 1);
    size_t most_alive = 0;
    for (size_t i = 0; i < tensors.size(); ++i) {
      size_t alive = 1;
      for (size_t earlier = 0; earlier < i; ++earlier) {
        if (tensors[earlier].last < tensors[i].first) continue;
        ASSERT_NE(slots[earlier], slots[i]) << trial;
        ++alive;
      }
      most_alive = std::max(most_alive, alive);
      sizes[slots[i]] = std::max(sizes[slots[i]], tensors[i].bytes);
    }
    EXPECT_EQ(sizes.size(), most_alive);
    EXPECT_TRUE(std::ranges::is_sorted(sizes, std::greater()));
  }
}

TEST(Slots, TheSmallestThatIsLargeEnoughIsTaken) {
  const std::vector<Lifetime> tensors = {{0, 0, 10}, {0, 0, 1000}, {0, 0, 100}, {1, 1, 50}};
  EXPECT_EQ(assign_slots(tensors), (std::vector{2, 0, 1, 1}));
}

}  // namespace
}  // namespace fuselage
