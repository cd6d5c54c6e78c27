#include "kernels/matmul/matmul.h"

#include "base/error.h"
#include "graph/views.h"
#include "kernels/matmul/tiling.h"
#include "kernels/reduce/reduce.h"

namespace fuselage {
namespace {

constexpr int kMaxVectorCount = 4;

// Each row of `a` is read once for every tile of columns, and likewise for `b`.
std::vector<Operand> operands(const ProductSizes& sizes, Type type, const MatrixElement& a,
                              const MatrixElement& b) {
  const auto body = [type](const MatrixElement& element) {
    return [type, &element](const Index& i) { return cast(type, element(i[0], i[1], i[2])); };
  };
  return {Operand({sizes.batch, sizes.rows, sizes.depth}, body(a), 2 + sizes.columns.hint() / 64),
          Operand({sizes.batch, sizes.depth, sizes.columns}, body(b), 2 + sizes.rows.hint() / 64)};
}

}  // namespace

const Product* as_product(const Node& node) {
  return dynamic_cast<const Product*>(node.primitive.get());
}

ProductSizes sizes_of(const Node& product) {
  return {product.shape[0], product.shape[1], product.shape[2], product.operands[0].extents[2]};
}

void Product::generate(KernelWriter& /*kernel*/) const {
  fail(ErrorKind::Internal, "a product was not given a kernel");
}

Value Product::refine(Value self) const {
  Graph& graph = self.graph();
  const ProductSizes sizes = sizes_of(*self.node());
  const Operand a = self->operands[0];
  const Operand b = self->operands[1];
  const Type type = compute_type(self.dtype());
  if (sizes.rows <= kMaxVectorCount || sizes.columns <= kMaxVectorCount ||
      sizes.depth <= kMaxVectorCount || bit_width(self.dtype()) == 64) {
    return reduce(graph, Reducer::Sum, self.dtype(), self.shape(), {sizes.depth},
                  [&](const Index& i, const Index& k) {
                    return a.at({i[0], i[1], k[0]}) * b.at({i[0], k[0], i[2]});
                  });
  }
  const bool matrix_units = half_operands_ && type == Type::F32 && graph.target().matrix_tile > 0;
  const Tiling tiling = choose_tiling(sizes, matrix_units, graph.target());
  if (tiling.splits == 1)
    return graph.kernel(tiled_product(tiling), self.dtype(), self.shape(), {a, b});

  // The splits become a batch, and their sum fuses into whatever reads it.
  const Dim share = ceil_div(sizes.depth, tiling.depth * tiling.splits) * tiling.depth;
  const ProductSizes split{sizes.batch * tiling.splits, sizes.rows, sizes.columns, share};
  const auto depth_at = [&](const Expr& batch, const Expr& k) {
    return batch % tiling.splits * share + k;
  };
  const Value partial = graph.kernel(
      tiled_product(tiling), type == Type::F32 ? DType::F32 : self.dtype(),
      {split.batch, split.rows, split.columns},
      operands(
          split, type,
          [&](const Expr& g, const Expr& m, const Expr& k) {
            return a.at({g / tiling.splits, m, depth_at(g, k)}, depth_at(g, k) < sizes.depth);
          },
          [&](const Expr& g, const Expr& k, const Expr& n) {
            return b.at({g / tiling.splits, depth_at(g, k), n}, depth_at(g, k) < sizes.depth);
          }));
  return graph.map(self.dtype(), self.shape(), [&](const Index& i) {
    Expr sum = partial.at({i[0] * tiling.splits, i[1], i[2]});
    for (int s = 1; s < tiling.splits; ++s)
      sum = sum + partial.at({i[0] * tiling.splits + s, i[1], i[2]});
    return sum;
  });
}

Value multiply(Graph& graph, DType dtype, const ProductSizes& sizes, const MatrixElement& a,
               const MatrixElement& b, bool half_operands) {
  Shape shape = {sizes.batch, sizes.rows, sizes.columns};
  if (sizes.depth == 0) return fill(graph, dtype, shape, 0);
  half_operands |= dtype == DType::F16 || (dtype == DType::F32 && graph.target().f16_products);
  return graph.kernel(std::make_shared<Product>(half_operands), dtype, std::move(shape),
                      operands(sizes, compute_type(dtype), a, b));
}

Value matmul(Value a, Value b, DType dtype, bool half_operands) {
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
      half_operands);
  Shape shape = batch;
  if (a.rank() > 1) shape.push_back(left.dim(-2));
  if (b.rank() > 1) shape.push_back(right.dim(-1));
  return reshape(result, shape);
}

}  // namespace fuselage
