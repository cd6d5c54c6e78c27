// A recurrent layer as a dispatch for each step, so that the whole GPU reads its weights.
#pragma once

#include "kernels/recurrence/cell.h"

namespace fuselage {

KernelPtr recurrence_in_turns(const CellTiling& tiling);

}  // namespace fuselage
