// A recurrent layer as a dispatch for each step, so that the whole GPU reads its weights.
#pragma once

#include "kernels/kernel.h"
#include "primitives/recurrence.h"

namespace fuselage {

inline constexpr int kTurnThreads = 256;

// A workgroup takes so many of each.
struct TurnTiling {
  int sequences;
  int units;

  int workgroup_bytes() const { return sequences * kTurnThreads * 16; }
};

// For a RecurrentLayer without a gated product.
KernelPtr recurrence_in_turns(const TurnTiling& tiling);

}  // namespace fuselage
