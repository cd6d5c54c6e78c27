// A recurrent layer whose workgroups keep their weights in registers, and pass the hidden state to
// each other through memory, so that a step costs no dispatch. It needs Target::patience.
#pragma once

#include "kernels/recurrence/cell.h"

namespace fuselage {

struct RelayLayout {
  RelayLayout(const CellTiling& tiling, int64_t hidden);

  int64_t chunks;   // of four sources, for each thread
  int64_t sources;  // the hidden size, padded to whole chunks
  int64_t words;    // of the state, that each thread waits for
  int64_t workgroup_bytes;

  int64_t weights_per_thread() const { return chunks * 4 * kGateLanes; }
};

// For a layer that is not gated.
KernelPtr recurrence_in_relay(const CellTiling& tiling);

}  // namespace fuselage
