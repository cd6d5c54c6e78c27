// Matrix products and determinants.
#include "onnx/lowering.h"
#include "primitives/product.h"
#include "primitives/reduce.h"

namespace fuselage::onnx {
namespace {

Value gemm(Lowering& c) {
  const auto operand = [&](size_t index, std::string_view flag) {
    require(c.input(index).rank() == 2, "input {} must be a matrix", index);
    return c.node.integer(flag, 0) != 0 ? transpose(c.input(index), {1, 0}) : c.input(index);
  };
  const Value product = matmul(operand(0, "transA"), operand(1, "transB"), c.output_type());
  const float alpha = c.node.real("alpha", 1);
  const float beta = c.node.real("beta", 1);
  const bool biased = c.has_input(2) && beta != 0;
  if (biased) require_broadcast(c.input(2), product.shape(), "C");
  return c.graph.map(c.output_type(), product.shape(), [&](const Index& i) {
    const Expr scaled = product.at(i) * alpha;
    return biased ? scaled + c.input(2).broadcast_at(i) * beta : scaled;
  });
}

Value fused_matmul(Lowering& c) {
  const auto operand = [&](size_t index, const std::string& name) {
    Value x = c.input(index);
    if (c.node.flag("transBatch" + name)) x = move_axis(x, 0, -2);
    return c.node.flag("trans" + name) && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  return elementwise(c.output_type(), {matmul(operand(0, "A"), operand(1, "B"), c.output_type())},
                     [&](const auto& v) { return v[0] * c.node.real("alpha", 1); });
}

// One step of Gaussian elimination with partial pivoting, on [batch, n, n]. Gives the remaining
// [batch, n - 1, n - 1], and multiplies `determinant` by the signed pivot.
Value eliminate(Value m, Value& determinant) {
  Graph& graph = m.graph();
  const Dim n = m.dim(1);
  const auto size = [&](const Index& i, const Index& r) { return abs(m.at({i[0], r[0], 0})); };
  const Value largest = reduce(graph, Reducer::Max, DType::F32, {m.dim(0)}, {n}, size);
  const Value rows =
      reduce(graph, Reducer::Min, DType::I32, {m.dim(0)}, {n}, [&](const Index& i, const Index& r) {
        return select(size(i, r) >= largest.at(i), r[0], n - 1);
      });
  const auto pivot_row = [&](const Expr& batch) { return cast(Type::Index, rows.at({batch})); };
  const auto pivot = [&](const Expr& batch) { return m.at({batch, pivot_row(batch), 0}); };
  determinant = graph.map(
      DType::F32, {m.dim(0)},
      [&](const Index& i) {
        return determinant.at(i) * select(pivot_row(i[0]) > 0, -pivot(i[0]), pivot(i[0]));
      },
      Placement::Stored);
  return graph.map(
      DType::F32, {m.dim(0), n - 1, n - 1},
      [&](const Index& i) {
        const Expr row = select(equal(i[1] + 1, pivot_row(i[0])), 0, i[1] + 1);
        const Expr ratio = select(equal(pivot(i[0]), 0), 0.0F, m.at({i[0], row, 0}) / pivot(i[0]));
        return m.at({i[0], row, i[2] + 1}) - ratio * m.at({i[0], pivot_row(i[0]), i[2] + 1});
      },
      Placement::Stored);
}

Value det(Lowering& c) {
  const Value x = c.input(0);
  require(x.rank() >= 2 && x.dim(-1) == x.dim(-2), "shape {} is not of square matrices",
          text_of(x.shape()));
  const Shape batch = part(x.shape(), 0, -2);
  const int64_t n = x.dim(-1).pin();
  Value rest = reshape(x, {product(batch), n, n});
  if (n > 2) rest = place(rest, Placement::Stored);
  Value determinant = fill(c.graph, DType::F32, {product(batch)}, 1);
  while (rest.dim(1) > 2) rest = eliminate(rest, determinant);
  return c.graph.map(x.dtype(), batch, [&](const Index& i) {
    const Expr at = flatten(i, batch);
    const auto m = [&](int row, int column) { return rest.at({at, row, column}); };
    if (n < 2) return n == 0 ? Expr(1.0F) : m(0, 0);
    return determinant.at({at}) * (m(0, 0) * m(1, 1) - m(0, 1) * m(1, 0));
  });
}

}  // namespace

void add_linear(OperatorTable& t) {
  t.add_value("Det", det).opsets(1, 22);
  t.add_value("FusedMatMul", fused_matmul, kMicrosoft)
      .ports(2)
      .reads("alpha transA? transB? transBatchA? transBatchB?");
  t.add_value("Gemm", gemm).opsets(7, 13).ports(3).reads("alpha beta transA transB");
  t.add_value("MatMul", [](Lowering& c) { return matmul(c.input(0), c.input(1), c.output_type()); })
      .opsets(1, 13)
      .ports(2);
}

}  // namespace fuselage::onnx
