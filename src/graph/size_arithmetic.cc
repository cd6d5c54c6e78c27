#include "graph/size_arithmetic.h"

#include <bit>

#include "base/error.h"
#include "graph/fold.h"
#include "graph/math.h"

namespace fuselage {
namespace {

// Below the limits such as INT64_MAX that a Dim compares with unguarded.
constexpr int64_t kLargestVarying = int64_t{1} << 61;

Dim truncating_divide(const Dim& a, const Dim& b) {
  return (a >= 0) == (b > 0) ? a / b : -(-a / b);
}

// Guarded, so that a plan is not reused for sizes at which `value` would wrap.
bool fits_type(Type type, const Dim& value) {
  if (!is_wide(type)) return value >= INT32_MIN && value <= INT32_MAX;
  return value.is_constant() || (value >= -kLargestVarying && value <= kLargestVarying);
}

// 1 or 0. It records no guard, as what a comparison decides may not change with it: a remainder is
// compared with zero in every division that rounds down.
Dim is_at_least(const Dim& a, const Dim& b) {
  const auto is_limit = [](const Dim& x) {
    return x.is_constant() && (x < -kLargestVarying || x > kLargestVarying);
  };
  return is_limit(a) || is_limit(b) ? Dim(a >= b) : at_least(a, b);
}

std::optional<Dim> exact_result(Op op, Type type, const Dim& a, const Dim& b) {
  const auto fitting = [&](const Dim& value) {
    return fits_type(type, value) ? std::optional(value) : std::nullopt;
  };
  const auto divide = [&] { return type == Type::Index ? a / b : truncating_divide(a, b); };
  switch (op) {
    case Op::Add:
      return fitting(a + b);
    case Op::Sub:
      return fitting(a - b);
    case Op::Mul:
      return fitting(a * b);
    case Op::Div:
      return fitting(divide());
    case Op::Mod:
      return a - divide() * b;
    case Op::Min:
      return min(a, b);
    case Op::Max:
      return max(a, b);
    case Op::Less:
      // A size keeps its sign, and a constant answer keeps formulas short.
      return b.is(0) ? Dim(a < b) : 1 - is_at_least(a, b);
    case Op::LessEqual:
      return is_at_least(b, a);
    case Op::Equal:
      return is_at_least(a, b) * is_at_least(b, a);
    case Op::And:
      return a * b;
    case Op::Or:
      return greatest(a, b);
    case Op::Xor:
      return greatest(a, b) - a * b;
    default:
      fail(ErrorKind::Internal, "not an operation on sizes");
  }
}

bool is_polynomial(const Expr& expr) {
  if (expr->args.size() != 2 || expr->op < Op::Add || expr->op > Op::Xor) return false;
  const Type type = expr->args[0].type();
  return !is_real(type) && !is_unsigned(type) && (expr->op < Op::And || type == Type::Bool);
}

// The division inside `expr`, if that is `floor_modulo` of two integers.
std::optional<Expr> floored_division(const Expr& expr) {
  if (expr->op != Op::Select) return {};
  const Expr& rest = expr->args[1];
  const bool matches = rest->op == Op::Mod && is_polynomial(rest) &&
                       expr.same_as(floor_modulo(rest->args[0], rest->args[1]));
  return matches ? std::optional(rest) : std::nullopt;
}

int32_t bits_of(double value) { return std::bit_cast<int32_t>(static_cast<float>(value)); }

// The bits of such floats are in the order of their values.
bool is_ordered(const Dim& bits) { return bits >= 0 && bits <= bits_of(kInfinity); }

// It gives a float as its bits.
class SizeEvaluator {
 public:
  explicit SizeEvaluator(Wrapping wrapping) : wrapping_(wrapping) {}

  Dim value(const Expr& expr) {
    if (const auto known = expr.as_integer()) return *known;
    if (const auto known = expr.as_real()) return bits_of(*known);
    if (const auto found = values_.find(expr->hash); found != values_.end()) return found->second;
    const Dim result = evaluate(expr);
    return values_[expr->hash] = result;
  }

 private:
  Dim evaluate(const Expr& expr) {
    const std::vector<Expr>& args = expr->args;
    if (expr->op == Op::Affine) {
      Dim sum = expr->dims.back();
      for (size_t i = 0; i < args.size(); ++i) sum = sum + value(args[i]) * expr->dims[i];
      return sum;
    }
    if (const std::optional<Expr> division = floored_division(expr))
      return value((*division)->args[0]) % value((*division)->args[1]);
    if (expr->op == Op::Select) return value(args[value(args[0]) != 0 ? 1 : 2]);
    if (expr->op == Op::NonNegative) return value(args[0]) >= 0;
    if (expr->op == Op::Not) return 1 - value(args[0]);
    if (expr->op == Op::Check) {
      require(value(args[1]) != 0, "an index in its shape arithmetic is out of range");
      return value(args[0]);
    }
    if (const std::optional<Dim> result = of_floats(expr)) return *result;
    if (expr->op == Op::Cast && !is_real(args[0].type()) && !is_real(expr.type()) &&
        !is_unsigned(expr.type())) {
      const Dim operand = value(args[0]);
      if (is_wide(expr.type()) || fits_type(expr.type(), operand)) return operand;
      return *wrapping_operand(expr.type(), operand).as_integer();
    }
    if (is_polynomial(expr))
      return binary(expr->op, args[0].type(), value(args[0]), value(args[1]));
    const Expr literal = to_literal(expr);
    return is_real(literal.type()) ? bits_of(literal->real)
                                   : *cast(Type::I64, literal).as_integer();
  }

  std::optional<Dim> of_floats(const Expr& expr) {
    const std::vector<Expr>& args = expr->args;
    if (args.empty() || (expr.type() != Type::F32 && args[0].type() != Type::F32) ||
        is_unsigned(expr.type()) || is_unsigned(args[0].type()))
      return {};
    if (expr->op == Op::Call && !expr->function->on_sizes && !is_opaque(expr) &&
        !expr.same_as(is_nan(args[0])))
      return {};
    const Dim a = value(args.front());
    const Dim b = value(args.back());
    if (expr->op == Op::Bitcast || is_opaque(expr)) return a;
    if (expr->op == Op::Call && expr->function->on_sizes)
      return apply(*expr->function->on_sizes, a, b);
    if (expr->op == Op::Cast && expr.type() == Type::F32 && args[0].type() != Type::F16)
      return apply(SizeFunction::ToFloat, a);
    if (expr->op == Op::Add) return apply(SizeFunction::FloatAdd, a, b);
    if (expr->op == Op::Sub)
      return apply(SizeFunction::FloatAdd, a, apply(SizeFunction::FloatMultiply, b, bits_of(-1)));
    if (expr->op == Op::Mul) return apply(SizeFunction::FloatMultiply, a, b);
    if (expr->op == Op::Div) return apply(SizeFunction::FloatDivide, a, b);
    if (expr->op == Op::Mod || !is_ordered(a) || !is_ordered(b)) return {};
    if (expr->op == Op::Call) return 0;  // no NaN
    if (expr->op == Op::Min) return least(a, b);
    if (expr->op == Op::Max) return greatest(a, b);
    if (expr->op != Op::Cast) return exact_result(expr->op, Type::I32, a, b);
    return !is_real(expr.type()) && a < bits_of(INT32_MAX)
               ? std::optional(apply(SizeFunction::ToInteger, a))
               : std::nullopt;
  }

  Dim binary(Op op, Type type, const Dim& a, const Dim& b) const {
    if (op == Op::Div || op == Op::Mod) require(b != 0, "a size is divided by zero");
    std::optional<Dim> exact;
    try {
      exact = exact_result(op, type, a, b);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::Internal) throw;  // Anything else is an overflow of 64 bits.
    }
    if (exact) return *exact;
    const Type wrapped = type == Type::Index ? Type::I32 : type;
    return *fold_binary(op, wrapping_operand(wrapped, a), wrapping_operand(wrapped, b))
                .as_integer();
  }

  Expr wrapping_operand(Type type, const Dim& operand) const {
    if (wrapping_ == Wrapping::LeaveToGpu && !operand.is_constant()) throw NeedsGpuResult();
    return Expr::literal(type, operand.pin());
  }

  Wrapping wrapping_;
  HashMap<Dim> values_;
};

}  // namespace

Expr to_literal(const Expr& expr) {
  Expr result = rewrite(expr, [](const Expr& part) {
    if (part->op != Op::Affine || !part->symbolic) return part;
    Expr sum = part->dims.back().pin();
    for (size_t i = 0; i < part->args.size(); ++i) sum = sum + part->args[i] * part->dims[i].pin();
    return sum;
  });
  if (result->op != Op::Literal && !result.as_integer()) throw NeedsGpuResult();
  return result;
}

Dim to_size(const Expr& expr, Wrapping wrapping) { return SizeEvaluator(wrapping).value(expr); }

}  // namespace fuselage
