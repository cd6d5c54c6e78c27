// Shares working buffers out among tensors that are not alive together.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace fuselage {

// From the step that first writes a tensor to the one that last reads it.
struct Lifetime {
  int first;
  int last;
  int64_t bytes;
};

// Gives a slot for each of `tensors`, which are in the order of their first steps. The largest slot
// is the first, so that the plans of a program make good use of the same buffers.
std::vector<int> assign_slots(std::span<const Lifetime> tensors);

}  // namespace fuselage
