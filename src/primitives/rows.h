// Taking statistics of each row, and then rewriting it.
#pragma once

#include "primitives/reduce.h"

namespace fuselage {

// `x` is an element; `statistics` holds the results of the stages before.
using RowFormula = std::function<Expr(const Expr& x, const std::vector<Expr>& statistics)>;

struct RowStage {
  Reducer reducer;
  RowFormula term;
};

// Operands: the input as [rows, columns], each stage's term, the result. In the last two, Arg 0 is
// the element and the other Args are the statistics.
struct RowTransform : Primitive {
  std::string describe() const override { return name; }

  std::string name;
  std::vector<Reducer> reducers;
};

struct Softmax : RowTransform {};
struct RmsNorm : RowTransform {};

// Rows are the axes of `x` from `axis` on. `name` is for profiles. `dtype` is that of `x` unless
// given.
Value transform_rows(std::string name, Value x, int axis, const std::vector<RowStage>& stages,
                     const RowFormula& result, std::optional<DType> dtype = {});

Value softmax(Value x);  // along the last axis
// Without scale or bias: multiply and add afterwards, and they fuse.
Value layer_norm(Value x, int axis, float epsilon);
Value rms_norm(Value x, int axis, float epsilon);

}  // namespace fuselage
