#pragma once

#include "primitives/reduce.h"

namespace fuselage {

// Operand 0 is a whole tensor. The result has its shape, but for a size of 1 along `axis`.
struct ExtremePosition : Primitive {
  std::string describe() const override;

  Reducer reducer = Reducer::Max;
  DType input_type = DType::Undefined;
  int axis = 0;
  bool last = false;
};

// The position, as I32, of the first or last extreme along `axis`, which keeps a size of 1. A NaN
// is both the greatest and the least.
Value position_of_extreme(Reducer reducer, Value x, int axis, bool last);

}  // namespace fuselage
