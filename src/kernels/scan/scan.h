#pragma once

#include "kernels/reduce/reduce.h"

namespace fuselage {

// Each element combined with all those before it along `axis`. The result is f32 for any float.
Value scan(Reducer reducer, Value x, int axis);

}  // namespace fuselage
