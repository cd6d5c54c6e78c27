// Elementwise operators of several broadcast tensors.
#include "onnx/lowering.h"

namespace fuselage::onnx {
namespace {

// Folds the inputs pairwise, so that any number of them fits the binding limit.
void add(OperatorTable& table, std::string_view name, Expr (*function)(const Expr&, const Expr&)) {
  table
      .add_value(name,
                 [function](Lowering& c) {
                   Value result = c.input(0);
                   for (size_t i = 1; i < c.inputs.size(); ++i) {
                     result = elementwise(c.output_type(), {result, c.input(i)},
                                          [&](const auto& x) { return function(x[0], x[1]); });
                   }
                   return result;
                 })
      .since = 6;
}

Value clip(Lowering& c) {
  const auto bound = [&](size_t index, std::string_view attribute, const Expr& fallback) {
    if (c.node.has(attribute)) return Expr(c.node.real(attribute));
    return c.has_input(index) ? c.scalar(index) : fallback;
  };
  const Expr low = bound(1, "min", lowest_of(c.output_type()));
  const Expr high = bound(2, "max", highest_of(c.output_type()));
  return elementwise(c.output_type(), {c.input(0)}, [&](const auto& x) {
    const Expr raised = select(x[0] < low, low, x[0]);
    return select(raised > high, high, raised);
  });
}

}  // namespace

void add_arithmetic(OperatorTable& t) {
  using X = const Expr&;
  add(t, "Add", [](X a, X b) { return a + b; });
  add(t, "And", [](X a, X b) { return a & b; });
  add(t, "Div", [](X a, X b) { return a / b; });
  add(t, "Equal", equal);
  add(t, "Greater", [](X a, X b) { return a > b; });
  add(t, "GreaterOrEqual", [](X a, X b) { return a >= b; });
  add(t, "Less", [](X a, X b) { return a < b; });
  add(t, "LessOrEqual", [](X a, X b) { return a <= b; });
  add(t, "Max", maximum);
  add(t, "Min", minimum);
  add(t, "Mul", [](X a, X b) { return a * b; });
  add(t, "Or", [](X a, X b) { return a | b; });
  add(t, "Pow", [](X a, X b) { return pow(cast(Type::F32, a), cast(Type::F32, b)); });
  add(t, "Sub", [](X a, X b) { return a - b; });
  add(t, "Sum", [](X a, X b) { return a + b; });
  t.add_value("Clip", clip).since = 6;
  t.add_value("Where", [](Lowering& c) {
    return elementwise(c.output_type(), {c.input(0), c.input(1), c.input(2)},
                       [](const auto& x) { return select(x[0], x[1], x[2]); });
  });
}

}  // namespace fuselage::onnx
