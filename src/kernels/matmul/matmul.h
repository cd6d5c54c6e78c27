// Batched matrix products. The operands are expressions, so a convolution, a transposed or
// broadcast operand and quantised weights all use the same kernels.
#pragma once

#include "graph/graph.h"

namespace fuselage {

struct ProductSizes {
  Dim batch;
  Dim rows;
  Dim columns;
  Dim depth;
};

using MatrixElement = std::function<Expr(const Expr& batch, const Expr& row, const Expr& column)>;

// Gives [batch, rows, columns]. `a` is [batch, rows, depth] and `b` [batch, depth, columns].
// Sums are f32, or 32-bit integers for an integer `dtype`. `half_operands` lets the operands be
// rounded to f16, which is implied for an f16 result.
Value multiply(Graph& graph, DType dtype, const ProductSizes& sizes, const MatrixElement& a,
               const MatrixElement& b, bool half_operands = false);

// With NumPy's broadcasting and treatment of vectors.
Value matmul(Value a, Value b, DType dtype, bool half_operands = false);

// What `multiply` builds. It chooses a kernel once the passes have seen it.
class Product : public Primitive {
 public:
  explicit Product(bool half_operands) : half_operands_(half_operands) {}
  std::string describe() const override { return half_operands_ ? "product f16" : "product"; }
  Value refine(Value self) const override;
  void generate(KernelWriter& kernel) const override;
  bool half_operands() const { return half_operands_; }

 private:
  bool half_operands_;
};

const Product* as_product(const Node& node);
ProductSizes sizes_of(const Node& product);

}  // namespace fuselage
