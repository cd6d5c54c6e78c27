// Elementwise operators of several broadcast tensors.
#include "onnx/lowering.h"

namespace fuselage::onnx {
namespace {

using X = const Expr&;

// Folds the inputs pairwise, so that any number of them fits the binding limit.
Value fold_inputs(Lowering& c, const std::function<Expr(X, X)>& function) {
  Value result = c.input(0);
  for (size_t i = 1; i < c.inputs.size(); ++i) {
    result = elementwise(c.output_type(), {result, c.input(i)},
                         [&](const auto& x) { return function(x[0], x[1]); });
  }
  return result;
}

Operator& add(OperatorTable& table, std::string_view name, Expr (*function)(X, X)) {
  return table.add_value(name, [function](Lowering& c) { return fold_inputs(c, function); });
}

// A constant such as the root of 2 only scales, and a power of two divides exactly anyway.
Expr quotient(X a, X b) {
  if (a.type() != Type::F32) return a / b;
  int exponent = 0;
  const std::optional<double> known = b.as_real();
  const bool scales = known && (*known != std::floor(*known) || *known == 0 ||
                                std::abs(std::frexp(*known, &exponent)) == 0.5);
  return scales ? a / b : rounded_quotient(a, b);
}

Expr integer_power(X base, X exponent) {
  // From 64 on, only bases of -1, 0 and 1 do not overflow, and for those only the parity matters.
  const Expr extreme = (exponent < 0) | (exponent > 63);
  const Expr bits = cast(Type::U32, select(extreme, (exponent & 1) + 62, exponent));
  Expr result = Expr::literal(base.type(), 1);
  Expr square = base;
  for (int bit = 0; bit < 6; ++bit) {
    result = select(cast(Type::Bool, bits & (1 << bit)), result * square, result);
    square = square * square;
  }
  return select((exponent < 0) & (abs(base) > 1), 0, result);
}

// The f32 estimate, improved by one step of Newton's method, is right or one too high.
Expr floor_sqrt(X n) {
  const Expr estimate = floor(rounded_sqrt(cast(Type::F32, n)));
  const Expr first = cast(n.type(), estimate);
  const Expr step = cast(Type::F32, n - first * first) / max(estimate * 2.0F, 1.0F);
  const Expr root = first + cast(n.type(), round(step));
  return select(n - root * root < 0, root - 1, root);
}

Expr is_whole(X real) { return equal(floor(real), real); }

// A fractional power of an integer is whole only where the base is a square, so that the exponent
// can be doubled. Only 0 and 1 are squares more than five times over.
Expr real_power_of_integer(X base, X exponent) {
  constexpr int kMaxRoots = 5;
  Expr root = base;
  Expr doubled = exponent;
  const Expr may_be_whole = is_whole(exponent * (1 << kMaxRoots));
  for (int taken = 0; taken < kMaxRoots; ++taken) {
    const Expr next = floor_sqrt(root);
    const Expr takes = may_be_whole & !is_whole(exponent * (1 << taken)) & equal(next * next, root);
    root = select(takes, next, root);
    doubled = select(takes, doubled * 2.0F, doubled);
  }
  const Expr estimate = cast(base.type(), rounded_pow(cast(Type::F32, base), exponent));
  return select(equal(exponent, 0.5F), floor_sqrt(base),
                select(is_whole(doubled), integer_power(root, cast(Type::I32, doubled)), estimate));
}

Expr power(X base, X exponent) {
  if (base.type() == Type::F32) return rounded_pow(base, cast(Type::F32, exponent));
  return exponent.type() == Type::F32 ? real_power_of_integer(base, exponent)
                                      : integer_power(base, exponent);
}

Value modulo(Lowering& c) {
  return fold_inputs(c, [&](X a, X b) { return c.node.flag("fmod") ? a % b : floor_modulo(a, b); });
}

Value bit_shift(Lowering& c) {
  const bool left = c.node.text("direction") == "LEFT";
  const int bits = bit_width(c.output_type());
  const bool is_signed = is_signed_integer(c.output_type());
  return fold_inputs(c, [&](X x, X count) {
    const Expr inside = is_signed ? in_range(count, bits) : count < bits;
    if (!left && is_signed) return x >> select(inside, count, bits - 1);
    return select(inside, left ? x << count : x >> count, 0);
  });
}

Value mean_of_inputs(Lowering& c) {
  return elementwise(c.output_type(), {fold_inputs(c, std::plus())},
                     [&](const auto& sum) { return sum[0] / c.inputs.size(); });
}

Value clip(Lowering& c) {
  const auto bound = [&](size_t index, std::string_view attribute, const Expr& fallback) {
    if (c.node.has(attribute)) return Expr(c.node.real(attribute));
    return c.has_input(index) ? c.scalar(index) : fallback;
  };
  const Expr low = bound(1, "min", lowest_of(c.output_type()));
  const Expr high = bound(2, "max", highest_of(c.output_type()));
  return elementwise(c.output_type(), {c.input(0)},
                     [&](const auto& x) { return keep_nan(x[0], min(max(x[0], low), high)); });
}

}  // namespace

void add_arithmetic(OperatorTable& t) {
  add(t, "Add", [](X a, X b) { return a + b; }).opsets(6, 14).ports(2).ignores("broadcast");
  add(t, "And", [](X a, X b) { return a & b; }).opsets(6, 7).ports(2);
  add(t, "BitwiseAnd", [](X a, X b) { return a & b; }).opsets(6, 18).ports(2);
  add(t, "BitwiseOr", [](X a, X b) { return a | b; }).opsets(6, 18).ports(2);
  add(t, "BitwiseXor", [](X a, X b) { return a ^ b; }).opsets(6, 18).ports(2);
  add(t, "Div", quotient).opsets(6, 14).ports(2).ignores("broadcast");
  add(t, "Equal", equal).opsets(6, 19).ports(2);
  add(t, "Greater", [](X a, X b) { return a > b; }).opsets(6, 13).ports(2);
  add(t, "GreaterOrEqual", [](X a, X b) { return a >= b; }).opsets(6, 16).ports(2);
  add(t, "Less", [](X a, X b) { return a < b; }).opsets(6, 13).ports(2);
  add(t, "LessOrEqual", [](X a, X b) { return a <= b; }).opsets(6, 16).ports(2);
  add(t, "Max", maximum).opsets(6, 13).ports(kAnyNumber);
  add(t, "Min", minimum).opsets(6, 13).ports(kAnyNumber);
  add(t, "Mul", [](X a, X b) { return a * b; }).opsets(6, 14).ports(2).ignores("broadcast");
  add(t, "Or", [](X a, X b) { return a | b; }).opsets(6, 7).ports(2);
  add(t, "Pow", power).opsets(6, 15).ports(2);
  add(t, "PRelu", [](X x, X slope) { return select(x < 0, x * slope, x); }).opsets(6, 16).ports(2);
  add(t, "Sub", [](X a, X b) { return a - b; }).opsets(6, 14).ports(2).ignores("broadcast");
  add(t, "Sum", [](X a, X b) { return a + b; }).opsets(6, 13).ports(kAnyNumber);
  add(t, "Xor", [](X a, X b) { return a ^ b; }).opsets(6, 7).ports(2);
  t.add_value("BitShift", bit_shift).opsets(1, 28).ports(2).reads("direction=LEFT|RIGHT");
  t.add_value("Clip", clip).opsets(6, 13).ports(3).reads("max min");
  t.add_value("Mean", mean_of_inputs).opsets(6, 13).ports(kAnyNumber);
  t.add_value("Mod", modulo).opsets(1, 28).ports(2).reads("fmod?");
  t.add_value("Where",
              [](Lowering& c) {
                return elementwise(c.output_type(), {c.input(0), c.input(1), c.input(2)},
                                   [](const auto& x) { return select(x[0], x[1], x[2]); });
              })
      .opsets(1, 16)
      .ports(3);
}

}  // namespace fuselage::onnx
