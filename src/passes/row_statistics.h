// Finding a map of a tensor and of a reduction along its rows, for the passes that fuse the two.
#pragma once

#include "primitives/reduce.h"

namespace fuselage {

// In the formulas, Arg 0 is an element of `x` and Arg 1 is the reduction of its row's terms.
struct RowStatistic {
  Value x;
  Expr element;  // the Load that `x` is made of
  Expr term;
  Expr result;
};

std::optional<RowStatistic> match_row_statistic(Value result, Reducer reducer);

}  // namespace fuselage
