// What the kernels of a Product ask of its operands and result.
#pragma once

#include "kernels/writer.h"
#include "primitives/product.h"

namespace fuselage {

// Whether the operand's neighbours in memory are those along the depth.
inline bool lies_along_depth(const KernelWriter& kernel, int operand) {
  const bool is_a = operand == 0;
  const int64_t depth_stride = kernel.stride(operand, is_a ? 2 : 1);
  const int64_t other_stride = kernel.stride(operand, is_a ? 1 : 2);
  if (depth_stride == other_stride || depth_stride == 0) return is_a;
  return other_stride == 0 || depth_stride < other_stride;
}

// A lane of a vector of `width` columns, which may lie outside the result.
inline Element product_element(const KernelWriter& kernel, const Expr& batch, const Expr& row,
                               const Expr& vector, int width, int lane, const Expr& value) {
  const Shape& shape = kernel.node().shape;
  // Within the tensor, the epilogue's coordinates follow from the address without dividing.
  const Index inside = {batch, min(row, shape[1] - 1),
                        min(vector, ceil_div(shape[2], width) - 1) * width + lane};
  return {flatten(inside, shape), value, (row < shape[1]) & (vector * width + lane < shape[2])};
}

}  // namespace fuselage
