// Operators that map each element of one tensor.
#include "onnx/lowering.h"

namespace fuselage::onnx {
namespace {

void add(OperatorTable& table, std::string_view name, Expr (*function)(const Node&, const Expr&),
         std::string_view domain = "") {
  const auto lower = [function](Lowering& c) {
    return elementwise(c.output_type(), {c.input(0)},
                       [&](const auto& x) { return function(c.node, x[0]); });
  };
  table.add_value(name, lower, domain).since = domain.empty() && name != "Not" ? 6 : 1;
}

Expr relu(const Expr& x) { return select(x < 0, 0, x); }
Expr unit_clamp(const Expr& x) { return select(x > 1, 1, relu(x)); }

}  // namespace

void add_unary(OperatorTable& t) {
  using N = const Node&;
  using X = const Expr&;
  add(t, "Abs", [](N, X x) { return abs(x); });
  add(t, "Cast", [](N n, X x) { return convert(n.outputs[0].dtype, x); });
  add(t, "Ceil", [](N, X x) { return ceil(x); });
  add(t, "Cos", [](N, X x) { return cos(x); });
  add(t, "Erf", [](N, X x) { return erf(cast(Type::F32, x)); });
  add(t, "Exp", [](N, X x) { return exp(x); });
  add(t, "Floor", [](N, X x) { return floor(x); });
  add(t, "Gelu",
      [](N n, X x) { return n.text("approximate", "none") == "tanh" ? gelu_tanh(x) : gelu(x); });
  add(t, "Gelu", [](N, X x) { return gelu(x); }, kMicrosoft);
  add(t, "HardSigmoid",
      [](N n, X x) { return unit_clamp(x * n.real("alpha", 0.2F) + n.real("beta", 0.5F)); });
  add(t, "HardSwish", [](N, X x) { return x * unit_clamp(x * (1.0F / 6) + 0.5F); });
  add(t, "IsNaN", [](N, X x) { return is_nan(x); });
  add(t, "Log", [](N, X x) { return log(x); });
  add(t, "Neg", [](N, X x) { return -x; });
  add(t, "Not", [](N, X x) { return !x; });
  add(t, "Reciprocal", [](N, X x) { return 1.0F / x; });
  add(t, "Relu", [](N, X x) { return relu(x); });
  add(t, "Sigmoid", [](N, X x) { return sigmoid(x); });
  add(t, "Sin", [](N, X x) { return sin(x); });
  add(t, "Sqrt", [](N, X x) { return sqrt(x); });
  add(t, "Tanh", [](N, X x) { return tanh(x); });
}

}  // namespace fuselage::onnx
