#include "primitives/extreme.h"

#include "base/error.h"
#include "graph/views.h"

namespace fuselage {

std::string ExtremePosition::describe() const {
  return fmt::format("position of {} {} along {}", last ? "last" : "first", name_of(reducer), axis);
}

Value position_of_extreme(Reducer reducer, Value x, int axis, bool last) {
  require(x.dim(axis) > 0, "axis {} is empty", axis);
  const auto extreme = std::make_shared<ExtremePosition>();
  extreme->reducer = reducer;
  extreme->input_type = x.dtype();
  extreme->axis = axis;
  extreme->last = last;
  Shape shape = x.shape();
  shape[axis] = 1;
  if (x.empty() || x.dim(axis).is(1)) return fill(x.graph(), DType::I32, shape, 0);
  return x.graph().apply(extreme, DType::I32, shape, {Operand(x)});
}

}  // namespace fuselage
