// Operators that map each element of one tensor.
#include "graph/minifloat.h"
#include "graph/precise.h"
#include "onnx/lowering.h"
#include "onnx/ops/elementary.h"

namespace fuselage::onnx {
namespace {

using N = const Node&;
using X = const Expr&;

Operator& add(OperatorTable& table, std::string_view name, Expr (*function)(N, X),
              std::string_view domain = "") {
  const auto lower = [function](Lowering& c) {
    return elementwise(c.output_type(), {c.input(0)}, [&](const auto& x) {
      return function(c.node, number_of(c.input(0).dtype(), x[0]));
    });
  };
  return table.add_value(name, lower, domain);
}

Operator& add_step(OperatorTable& table, std::string_view name, Expr (*step)(X)) {
  return table.add_value(name, [step](Lowering& c) {
    return elementwise(c.output_type(), {computed_precisely(c.input(0))},
                       [&](const auto& x) { return step(x[0]); });
  });
}

Expr relu(X x) { return keep_nan(x, max(x, 0)); }
Expr unit_clamp(X x) { return keep_nan(x, min(max(x, 0), 1)); }
Expr elu(X x, float alpha) { return select(x < 0, expm1(x) * alpha, x); }
Expr softplus(X x) { return relu(x) + log1p(exp(-abs(x))); }

Expr is_inf(N n, X x) {
  const Expr bits = bitcast(Type::U32, x);
  return (equal(bits, 0x7f800000) & (n.flag("detect_positive", true))) |
         (equal(bits, Expr::literal(Type::U32, 0xff800000)) & (n.flag("detect_negative", true)));
}

Expr shrink(N n, X element) {
  const Expr x = cast(Type::F32, element);
  const float bias = n.real("bias", 0);
  const float lambda = n.real("lambd", 0.5F);
  return select(x < -lambda, x + bias, select(x > lambda, x - bias, 0));
}

Value biased(Lowering& c) {
  if (!c.has_input(1)) return c.input(0);
  require_shape(c.input(1), {c.input(0).dim(-1)}, "the bias");
  return elementwise(c.output_type(), {c.input(0), c.input(1)},
                     [](const auto& x) { return x[0] + x[1]; });
}

Value bias_split_gelu(Lowering& c) {
  const Value x = biased(c);
  require(x.dim(-1) % 2 == 0, "the last axis has an odd size, {}", x.dim(-1).hint());
  const Dim half = x.dim(-1) / 2;
  return elementwise(x.dtype(), {slice(x, -1, 0, half), slice(x, -1, half, half)},
                     [](const auto& part) { return part[0] * gelu(part[1]); });
}

void add_functions(OperatorTable& t) {
  add(t, "Abs", [](N, X x) { return abs(x); }).opsets(1, 13);
  add(t, "Acos", [](N, X x) { return acos(x); }).opsets(1, 22);
  add(t, "Acosh", [](N, X x) { return acosh(x); }).opsets(1, 22);
  add(t, "Asin", [](N, X x) { return asin(x); }).opsets(1, 22);
  add(t, "Asinh", [](N, X x) { return asinh(x); }).opsets(1, 22);
  add(t, "Atan", [](N, X x) { return atan(x); }).opsets(1, 22);
  add(t, "Atanh", [](N, X x) { return atanh(x); }).opsets(1, 22);
  add(t, "BitwiseNot", [](N, X x) { return !x; }).opsets(1, 18);
  add_step(t, "Ceil", ceil).opsets(1, 13);
  add(t, "Cos", [](N, X x) { return cos(x); }).opsets(1, 22);
  add(t, "Cosh", [](N, X x) { return cosh(x); }).opsets(1, 22);
  add(t, "Erf", [](N, X x) { return erf(cast(Type::F32, x)); }).opsets(1, 13);
  add(t, "Exp", [](N, X x) { return exp(x); }).opsets(1, 13);
  add_step(t, "Floor", floor).opsets(1, 13);
  add(t, "IsInf", is_inf).opsets(1, 20).low_bits().reads("detect_negative? detect_positive?");
  add(t, "IsNaN", [](N, X x) { return is_nan(x); }).opsets(1, 20).low_bits();
  add(t, "Log", [](N, X x) {
    return select(abs(x - 1.0F) < 0.25F, log1p(x - 1.0F), log(x));
  }).opsets(1, 13);
  add(t, "Neg", [](N, X x) { return -x; }).opsets(1, 13);
  add(t, "Not", [](N, X x) { return !x; });
  add(t, "Reciprocal", [](N, X x) { return rounded_quotient(1.0F, x); }).opsets(1, 13);
  add_step(t, "Round", round).opsets(1, 22);
  add(t, "Sign", [](N, X x) { return select(x > 0, 1, select(x < 0, -1, x)); }).opsets(1, 13);
  add(t, "Sin", [](N, X x) { return sin(x); }).opsets(1, 22);
  add(t, "Sinh", [](N, X x) { return sinh(x); }).opsets(1, 22);
  add(t, "Sqrt", [](N, X x) { return rounded_sqrt(x); }).opsets(1, 13);
  add(t, "Tan", [](N, X x) { return sin(x) / cos(x); }).opsets(1, 22);
  add(
      t, "Binarizer", [](N n, X x) { return x > n.real("threshold", 0); }, "ai.onnx.ml")
      .reads("threshold")
      .decline = [](N n) {
    return is_float(n.inputs.at(0).dtype) ? Reason() : "its input is not a float";
  };
}

void add_activations(OperatorTable& t) {
  add(t, "Celu",
      [](N n, X x) {
        const float alpha = n.real("alpha", 1);
        return select(x < 0, expm1(x / alpha) * alpha, x);
      })
      .opsets(1, 28)
      .reads("alpha");
  add(t, "Elu", [](N n, X x) { return elu(x, n.real("alpha", 1)); }).opsets(1, 22).reads("alpha");
  add(t, "Gelu",
      [](N n, X x) { return n.text("approximate", "none") == "tanh" ? gelu_tanh(x) : gelu(x); })
      .opsets(1, 20)
      .reads("approximate=none|tanh");
  add(t, "HardSigmoid",
      [](N n, X x) { return unit_clamp(x * n.real("alpha", 0.2F) + n.real("beta", 0.5F)); })
      .opsets(1, 22)
      .reads("alpha beta");
  add(t, "HardSwish", [](N, X x) { return x * unit_clamp(x * (1.0F / 6) + 0.5F); }).opsets(1, 22);
  add(t, "LeakyRelu", [](N n, X x) { return select(x < 0, x * n.real("alpha", 0.01F), x); })
      .opsets(1, 16)
      .reads("alpha");
  add(t, "Mish", [](N, X x) { return x * tanh(softplus(x)); }).opsets(1, 22);
  add(t, "Relu", [](N, X x) { return relu(x); }).opsets(1, 14);
  add(t, "Selu",
      [](N n, X x) { return elu(x, n.real("alpha", 1.6732632F)) * n.real("gamma", 1.050701F); })
      .opsets(1, 22)
      .reads("alpha gamma");
  add(t, "Shrink", shrink).opsets(1, 9).reads("bias lambd");
  add(t, "Sigmoid", [](N, X x) { return sigmoid(x); }).opsets(1, 13);
  add(t, "Softplus", [](N, X x) { return softplus(x); }).opsets(1, 22);
  add(t, "Softsign", [](N, X x) { return x / (abs(x) + 1.0F); }).opsets(1, 22);
  add(t, "Swish", [](N n, X x) { return x * sigmoid(x * n.real("alpha", 1)); })
      .opsets(1, 24)
      .reads("alpha");
  add(t, "Tanh", [](N, X x) { return tanh(x); }).opsets(1, 13);
  add(t, "ThresholdedRelu", [](N n, X x) { return select(x > n.real("alpha", 1), x, 0); })
      .opsets(1, 22)
      .reads("alpha");
}

void add_fused_activations(OperatorTable& t) {
  const auto after_bias = [](Expr (*function)(X)) {
    return [function](Lowering& c) {
      return elementwise(c.output_type(), {biased(c)},
                         [&](const auto& x) { return function(x[0]); });
    };
  };
  const auto bias_add = [](Lowering& c) {
    require_shape(c.input(2), c.input(0).shape(), "the residual");
    return elementwise(c.output_type(), {biased(c), c.input(2)},
                       [](const auto& x) { return x[0] + x[1]; });
  };
  t.add_value("BiasAdd", bias_add, kMicrosoft).ports(3);
  t.add_value("BiasGelu", after_bias(gelu), kMicrosoft).ports(2);
  t.add_value("BiasSplitGelu", bias_split_gelu, kMicrosoft).ports(2);
  t.add_value("FastGelu", after_bias(gelu_tanh), kMicrosoft).ports(2);
  add(t, "Gelu", [](N, X x) { return gelu(x); }, kMicrosoft);
  add(
      t, "QuickGelu", [](N n, X x) { return x * sigmoid(x * n.real("alpha", 1.702F)); }, kMicrosoft)
      .reads("alpha");
}

}  // namespace

void add_unary(OperatorTable& t) {
  add_functions(t);
  add_activations(t);
  add_fused_activations(t);
}

}  // namespace fuselage::onnx
