#include "primitives/scan.h"

#include "graph/views.h"

namespace fuselage {

Value scan(Reducer reducer, Value x, int axis) {
  axis = normalize_axis(axis, x.rank());
  if (x.empty()) return x;
  const Shape shape = {product(part(x.shape(), 0, axis)), x.dim(axis),
                       product(part(x.shape(), axis + 1))};
  const Value lines = reshape(x, shape);
  const DType dtype = is_float(x.dtype()) ? DType::F32 : x.dtype();
  return reshape(
      x.graph().apply(std::make_shared<Scan>(reducer), dtype, shape, {Operand(lines, 2)}),
      x.shape());
}

}  // namespace fuselage
