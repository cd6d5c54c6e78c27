#include "kernels/codegen/wide.h"

#include <fmt/format.h>

#include "graph/fold.h"

namespace fuselage {
namespace {

std::string_view name_of(Type wide) { return wide == Type::I64 ? "i64" : "u64"; }

std::string conversion(Type from, Type to, const std::string& x) {
  if (is_wide(from) && is_wide(to)) return x;
  if (is_wide(from)) {
    if (!is_real(to)) return fmt::format("{}({}.x)", to == Type::U32 ? "u32" : "i32", x);
    return fmt::format("{}({}_to_real({}))", to == Type::F16 ? "f16" : "f32", name_of(from), x);
  }
  if (is_real(from)) return fmt::format("real_to_{}(f32({}))", name_of(to), x);
  if (from == Type::U32 || from == Type::Bool) return fmt::format("vec2(u32({}), 0u)", x);
  return fmt::format("sign_extend({})", x);
}

}  // namespace

std::optional<std::string> emulate_wide(const Expr& expr, const std::vector<std::string>& args) {
  if (args.empty()) return {};
  const Type type = expr->args[0].type();
  if (expr->op == Op::Cast && (is_wide(type) || is_wide(expr.type()))) {
    return conversion(type, expr.type(), args[0]);
  }
  if (!is_wide(type)) return {};
  const auto form = [&](fmt::string_view pattern) {
    return fmt::format(fmt::runtime(pattern), args[0], args.back(), name_of(type));
  };
  switch (expr->op) {
    case Op::Add:
      return form("add_64({0}, {1})");
    case Op::Sub:
      return form("sub_64({0}, {1})");
    case Op::Mul:
      return form("mul_64({0}, {1})");
    case Op::Min:
      return form("select({0}, {1}, less_{2}({1}, {0}))");
    case Op::Max:
      return form("select({0}, {1}, less_{2}({0}, {1}))");
    case Op::Less:
      return form("less_{2}({0}, {1})");
    case Op::LessEqual:
      return form("!less_{2}({1}, {0})");
    case Op::Equal:
      return form("all({0} == {1})");
    case Op::Shl:
      return form("shl_64({0}, {1})");
    case Op::Shr:
      return form("shr_{2}({0}, {1})");
    default:
      return {};
  }
}

}  // namespace fuselage
