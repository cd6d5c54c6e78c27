// Before a step such as Floor, an error in the last place becomes an error of one.
#pragma once

#include "graph/graph.h"

namespace fuselage {

// `x`, with the elementwise arithmetic that leads up to it rounded as IEEE 754 would: see
// `rounded_form`. Other readers of that arithmetic keep the GPU's quicker functions.
Value computed_precisely(Value x);

}  // namespace fuselage
