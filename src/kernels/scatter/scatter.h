#pragma once

#include "kernels/writer.h"

namespace fuselage {

struct Update {
  Index coords;  // in range wherever `mask` holds
  Expr value;
  Expr mask = true;
  bool distinct = false;  // whether no other update has these coordinates
};

// `base` with one update applied for each point of `extents`, in no set order.
// 64-bit elements cannot be multiplied.
Value scatter(Value base, const Shape& extents, const std::function<Update(const Index&)>& update,
              Combine combine = Combine::Replace);

// Defines `name(item)`, which makes some of the updates of `kernel`'s node. Gives the item count.
Dim write_updates(KernelWriter& kernel, std::string name);

}  // namespace fuselage
