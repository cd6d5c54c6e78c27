#include "primitives/product.h"

#include "base/error.h"
#include "graph/views.h"

namespace fuselage {

std::string ProductTerms::text() const {
  return std::string(half_operands ? " f16" : "") +
         (largest > 0 ? fmt::format(" up to {}", largest) : "");
}

// Each row of `a` is read once for every tile of columns, and likewise for `b`.
std::vector<Operand> product_operands(const ProductSizes& sizes, Type type, const MatrixElement& a,
                                      const MatrixElement& b) {
  const auto body = [type](const MatrixElement& element) {
    return [type, &element](const Index& i) { return cast(type, element(i[0], i[1], i[2])); };
  };
  return {
      Operand({sizes.batch, sizes.rows, sizes.depth}, body(a), 2 + sizes.columns.typical() / 64),
      Operand({sizes.batch, sizes.depth, sizes.columns}, body(b), 2 + sizes.rows.typical() / 64)};
}

ProductSizes sizes_of(const Node& product) {
  return {product.shape[0], product.shape[1], product.shape[2], product.operands[0].extents[2]};
}

MatrixElement elements_of(const Operand& operand) {
  return [operand](const Expr& batch, const Expr& row, const Expr& column) {
    return operand.at({batch, row, column});
  };
}

Value multiply(Graph& graph, DType dtype, const ProductSizes& sizes, const MatrixElement& a,
               const MatrixElement& b, ProductTerms terms) {
  Shape shape = {sizes.batch, sizes.rows, sizes.columns};
  if (sizes.depth == 0) return fill(graph, dtype, shape, 0);
  terms.half_operands |= dtype == DType::F16;
  return graph.apply(std::make_shared<Product>(terms), dtype, std::move(shape),
                     product_operands(sizes, compute_type(dtype), a, b));
}

Value matmul(Value a, Value b, DType dtype, const ProductTerms& terms) {
  require(a.rank() > 0 && b.rank() > 0, "the operands of a matrix product must not be scalars");
  const Value left = a.rank() == 1 ? reshape(a, {1, a.dim(0)}) : a;
  const Value right = b.rank() == 1 ? reshape(b, {b.dim(0), 1}) : b;
  if (left.dim(-1) != right.dim(-2)) {
    fail(ErrorKind::InvalidArgument, "cannot multiply shapes {} and {}", text_of(a.shape()),
         text_of(b.shape()));
  }
  const Shape batch = broadcast_shapes(part(left.shape(), 0, -2), part(right.shape(), 0, -2));
  const Dim depth = right.dim(-2).is_constant() ? right.dim(-2) : left.dim(-1);
  // Against a single matrix, the whole batch is one tall product.
  const bool tall = product(part(right.shape(), 0, -2)).is(1);
  const Shape row_axes = join(tall ? batch : Shape(), {left.dim(-2)});
  const Shape batch_axes = tall ? Shape() : batch;
  const Value result = multiply(
      a.graph(), dtype, {product(batch_axes), product(row_axes), right.dim(-1), depth},
      [&](const Expr& g, const Expr& m, const Expr& k) {
        return left.broadcast_at(join(join(unflatten(g, batch_axes), unflatten(m, row_axes)), {k}));
      },
      [&](const Expr& g, const Expr& k, const Expr& n) {
        return right.broadcast_at(
            join(tall ? Index(batch.size(), 0) : unflatten(g, batch), {k, n}));
      },
      terms);
  Shape shape = batch;
  if (a.rank() > 1) shape.push_back(left.dim(-2));
  if (b.rank() > 1) shape.push_back(right.dim(-1));
  return reshape(result, shape);
}

}  // namespace fuselage
