#include "kernels/scatter/scatter.h"

#include "select/selector.h"

namespace fuselage {

Value select_scatter(Value node, Selector& s) {
  const Scatter& scatter = *as<Scatter>(*node.node());
  const bool can_add = scatter.combine == Combine::Add && bit_width(node.dtype()) == 32 &&
                       (!is_float(node.dtype()) || s.target.float_atomics);
  return s.use(node, scatter_kernel(scatter, can_add && s.flag("scatter.atomic_add", true)));
}

}  // namespace fuselage
