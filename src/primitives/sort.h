#pragma once

#include "graph/graph.h"

namespace fuselage {

// Operand 0 is [rows, length], of U32. Gives the positions of each row's least keys, in order.
struct Sort : Primitive {
  std::string describe() const override { return "sort"; }
};

// A word whose unsigned order is that of `x`; for 64 bits, that of its upper half. NaN is highest.
Expr ordered_word(const Expr& x);
// A Sort of `keys` that gives `count` positions for each row.
Value sort_words(Value keys, const Dim& count);

// The positions, as I32, of the first `count` elements of each row of `x` in sorted order. Rows lie
// along the last axis. Equal elements keep their order, and NaN counts as the largest.
Value argsort(Value x, const Dim& count, bool descending);

}  // namespace fuselage
