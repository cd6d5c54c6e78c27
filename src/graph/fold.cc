#include "graph/fold.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace fuselage {
namespace {

Expr fold_reals(Op op, double a, double b) {
  switch (op) {
    case Op::Add:
      return a + b;
    case Op::Sub:
      return a - b;
    case Op::Mul:
      return a * b;
    case Op::Div:
      return a / b;
    case Op::Mod:
      return std::fmod(a, b);
    case Op::Min:
      return std::fmin(a, b);
    case Op::Max:
      return std::fmax(a, b);
    case Op::Less:
      return a < b;
    case Op::LessEqual:
      return a <= b;
    case Op::Equal:
      return a == b;
    default:
      fail(ErrorKind::Internal, "a bitwise operation on floats");
  }
}

template <typename T>
Expr fold_integers(Op op, Type type, T a, T b) {
  const auto result = [type](auto value) {
    return Expr::literal(type, static_cast<int64_t>(value));
  };
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const uint64_t count = y % (is_wide(type) ? 64 : 32);
  const bool negates = std::is_signed_v<T> && b == static_cast<T>(-1);
  switch (op) {
    case Op::Add:
      return result(x + y);
    case Op::Sub:
      return result(x - y);
    case Op::Mul:
      return result(x * y);
    case Op::Div:
      return negates ? result(0 - x) : result(b == 0 ? a : a / b);
    case Op::Mod:
      return result(b == 0 || negates ? 0 : a % b);
    case Op::Min:
      return result(std::min(a, b));
    case Op::Max:
      return result(std::max(a, b));
    case Op::Less:
      return a < b;
    case Op::LessEqual:
      return a <= b;
    case Op::Equal:
      return a == b;
    case Op::And:
      return result(x & y);
    case Op::Or:
      return result(x | y);
    case Op::Xor:
      return result(x ^ y);
    case Op::Shl:
      return result(x << count);
    case Op::Shr:
      return result(a >> count);
    default:
      fail(ErrorKind::Internal, "not a binary operation");
  }
}

template <typename T>
int64_t saturate(double value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value)) return 0;
  if (value >= static_cast<double>(Limits::max())) return static_cast<int64_t>(Limits::max());
  return static_cast<int64_t>(static_cast<T>(std::max(value, static_cast<double>(Limits::min()))));
}

}  // namespace

Expr fold_binary(Op op, const Expr& a, const Expr& b) {
  if (is_real(a.type())) return fold_reals(op, a->real, b->real);
  if (a.type() == Type::U64) return fold_integers<uint64_t>(op, a.type(), a->integer, b->integer);
  return fold_integers<int64_t>(op, a.type(), a->integer, b->integer);
}

Expr fold_cast(Type type, const Expr& x) {
  if (const std::optional<int64_t> value = x.as_integer()) {
    if (x.type() == Type::U64 && is_real(type)) {
      return Expr::real(static_cast<double>(static_cast<uint64_t>(*value)), type);
    }
    return Expr::literal(type, *value);
  }
  switch (type) {
    case Type::F32:
    case Type::F16:
      return Expr::real(x->real, type);
    case Type::Bool:
      return x->real != 0;
    case Type::U32:
      return Expr::literal(type, saturate<uint32_t>(x->real));
    case Type::I64:
      return Expr::literal(type, saturate<int64_t>(x->real));
    case Type::U64:
      return Expr::literal(type, saturate<uint64_t>(x->real));
    default:
      return Expr::literal(type, saturate<int32_t>(x->real));
  }
}

}  // namespace fuselage
