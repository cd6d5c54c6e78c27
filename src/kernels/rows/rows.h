// Kernels that take statistics of each row and then rewrite it, reading it once if it is short.
#pragma once

#include "kernels/reduce/reduce.h"

namespace fuselage {

// `x` is an element; `statistics` holds the results of the stages before.
using RowFormula = std::function<Expr(const Expr& x, const std::vector<Expr>& statistics)>;

struct RowStage {
  Reducer reducer;
  RowFormula term;
};

// Rows are the axes of `x` from `axis` on. `name` identifies the formulas to the passes.
Value transform_rows(std::string name, Value x, int axis, const std::vector<RowStage>& stages,
                     const RowFormula& result);

Value softmax(Value x);             // along the last axis
bool is_softmax(const Node& node);  // its operand 0 is then the input, as [rows, columns]
// Without scale or bias: multiply and add afterwards, and they fuse.
Value layer_norm(Value x, int axis, float epsilon);
Value rms_norm(Value x, int axis, float epsilon);

}  // namespace fuselage
