// Matrix products.
#include "kernels/matmul/matmul.h"
#include "onnx/lowering.h"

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

}  // namespace

void add_linear(OperatorTable& t) {
  t.add_value("Gemm", gemm).since = 7;
  t.add_value("MatMul",
              [](Lowering& c) { return matmul(c.input(0), c.input(1), c.output_type()); });
}

}  // namespace fuselage::onnx
