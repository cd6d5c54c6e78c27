#pragma once

#include "kernels/writer.h"

namespace fuselage {

struct Update {
  Index coords;  // in range wherever `mask` holds
  Expr value;
  Expr mask = true;
};

// `base` with one update applied for each point of `extents`, in no set order.
// 64-bit elements cannot be multiplied.
Value scatter(Value base, const Shape& extents, const std::function<Update(const Index&)>& update,
              Combine combine = Combine::Replace);

}  // namespace fuselage
