#pragma once

#include "primitives/reduce.h"

namespace fuselage {

// Operand 0 and the output are [outer, length, inner].
struct Scan : Primitive {
  explicit Scan(Reducer reducer) : reducer(reducer) {}
  std::string describe() const override { return "scan " + std::string(name_of(reducer)); }

  Reducer reducer;
};

// Each element combined with all those before it along `axis`. The result is f32 for any float.
Value scan(Reducer reducer, Value x, int axis);

}  // namespace fuselage
