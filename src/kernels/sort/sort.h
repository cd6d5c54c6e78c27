#pragma once

#include "graph/graph.h"

namespace fuselage {

// The positions, as I32, of the first `count` elements of each row of `x` in sorted order. Rows lie
// along the last axis. Equal elements keep their order, and NaN counts as the largest.
Value argsort(Value x, const Dim& count, bool descending);

}  // namespace fuselage
