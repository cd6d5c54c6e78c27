#pragma once

#include "graph/graph.h"

namespace fuselage {

using Conflict = std::function<Expr(const Index& row, const Expr& earlier, const Expr& later)>;

// Operands: eligible [rows, items], conflict [rows, items, items], and the limit.
struct Suppression : Primitive {
  std::string describe() const override { return "suppress"; }
};

// Walks each row of `eligible` (its last axis) in order, and keeps up to `limit` of the nonzero
// items, skipping those in conflict with one that it has kept. Gives 1 for each kept item, as I32.
Value suppress(Value eligible, const Expr& limit, const Conflict& conflict);

}  // namespace fuselage
