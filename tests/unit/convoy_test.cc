#include "runtime/convoy.h"

#include <gtest/gtest.h>

namespace fuselage {
namespace {

TEST(Convoy, EachRunKeepsItsOrderAndSharesItsBarriers) {
  const gpu::Pipeline pipeline;
  const auto dispatch = [&](uint32_t name, bool overlaps = false) {
    return gpu::Command{.pipeline = &pipeline, .groups_x = name, .overlaps = overlaps};
  };
  const std::vector first = {dispatch(11), dispatch(12), dispatch(13, true), dispatch(14)};
  const std::vector second = {gpu::Command{.size = 4}, dispatch(21), dispatch(22),
                              gpu::Command{.size = 4}};
  std::string order;
  for (const gpu::Command& command : side_by_side({first, second}))
    order += (command.overlaps ? "+" : " ") + std::to_string(command.groups_x);
  EXPECT_EQ(order, " 0 11+21 12+13+22 14 0");
}

}  // namespace
}  // namespace fuselage
