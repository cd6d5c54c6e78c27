#include "kernels/codegen/printer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <sstream>

#include "base/error.h"
#include "graph/fold.h"
#include "graph/index_algebra.h"
#include "graph/math.h"
#include "kernels/codegen/cancellation.h"
#include "kernels/codegen/sharing.h"
#include "kernels/codegen/wide.h"

namespace fuselage {
namespace {

constexpr size_t kMaxFloatParameters = 16;

std::string_view type_name(Type type) {
  constexpr std::array kNames = {"bool", "i32", "i32", "u32", "i64", "u64", "f32", "f16"};
  return kNames.at(static_cast<size_t>(type));
}

// Seven digits where they name the same float, else the nine that always do.
std::string decimal(float value) {
  const std::string text = fmt::format("{:e}", value);
  std::istringstream stream(text);
  stream.imbue(std::locale::classic());
  float parsed = 0;
  stream >> parsed;
  return parsed == value ? text : fmt::format("{:.8e}", value);
}

std::string_view infix(Op op, Type operands) {
  switch (op) {
    case Op::Add:
      return "+";
    case Op::Sub:
      return "-";
    case Op::Mul:
      return "*";
    case Op::Less:
      return "<";
    case Op::LessEqual:
      return "<=";
    case Op::Equal:
      return "==";
    case Op::And:
      return "&";
    case Op::Or:
      return "|";
    case Op::Xor:
      return operands == Type::Bool ? "!=" : "^";
    case Op::Shl:
      return "<<";
    case Op::Shr:
      return ">>";
    default:
      fail(ErrorKind::Internal, "an unresolved operation reached a shader");
  }
}

}  // namespace

std::string_view wgsl_type(Type type, const Target& target) {
  return is_wide(type) && !target.i64 ? "vec2<u32>" : type_name(type);
}

std::string wgsl_type(Type type, int width, const Target& target) {
  const std::string_view scalar = wgsl_type(type, target);
  if (width > 4) return fmt::format("array<{}, {}>", wgsl_type(type, 4, target), width / 4);
  if (width > 1 && is_wide(type) && !target.i64) return fmt::format("array<{}, {}>", scalar, width);
  return width == 1 ? std::string(scalar) : fmt::format("vec{}<{}>", width, scalar);
}

std::string wgsl_words(int words) { return words == 1 ? "u32" : fmt::format("vec{}<u32>", words); }

std::string Parameters::name_of(const Dim& value) {
  const auto serves = [&](size_t at) {
    return values_[at].hash() == value.hash() && std::ranges::count(origins_, at) == 0;
  };
  size_t index = reserved_;
  while (index < values_.size() && !serves(index)) ++index;
  if (index == values_.size()) values_.push_back(value);
  return fmt::format("sizes.p{}", index);
}

std::string Parameters::name_of_origin(int64_t origin) {
  const auto known =
      std::ranges::find_if(origins_, [&](size_t at) { return values_[at].is(origin); });
  if (known != origins_.end()) return fmt::format("sizes.p{}", *known);
  values_.emplace_back(origin);
  return fmt::format("sizes.p{}", origins_.emplace_back(values_.size() - 1));
}

std::string Parameters::reserve() {
  values_.emplace_back(0);
  return fmt::format("sizes.p{}", reserved_++);
}

std::string Printer::size(const Dim& dim) {
  if (!dim.is_constant()) return parameters_.name_of(dim);
  return fmt::format("i32({})", open_size(dim.hint()));
}

std::string Printer::literal(const Expr& expr) {
  const std::string_view type = type_name(expr.type());
  const auto bits = static_cast<uint64_t>(expr->integer);
  switch (expr.type()) {
    case Type::Bool:
      return bits != 0 ? "true" : "false";
    case Type::I64:
    case Type::U64:
      return fmt::format("join_{}({}u, {}u)", type, bits & 0xffffffff, bits >> 32);
    case Type::F16:
    case Type::F32:
      break;
    default:
      return fmt::format("{}({})", type, expr->integer);
  }
  const auto value = static_cast<float>(expr->real);
  const auto word = std::bit_cast<uint32_t>(value);
  // Numbers with many digits, such as quantisation scales, tend to differ from layer to layer.
  if ((word & 0xfff) != 0 && target_.max_immediate_bytes > 0 &&
      parameters_.values().size() < kMaxFloatParameters) {
    return fmt::format("{}(bitcast<f32>({}))", type,
                       parameters_.name_of(static_cast<int32_t>(word)));
  }
  // WGSL has no literal for an infinity or a NaN, and rejects constants that overflow.
  if (word == 0 || (std::isnormal(value) && std::abs(value) < 60000))
    return fmt::format("{}({})", type, decimal(value));
  return fmt::format("{}(from_bits({}u))", type, word);
}

// The driver cannot know that this parameter is always 0.
std::string Printer::hidden(const std::string& real) {
  return fmt::format("bitcast<f32>(bitcast<i32>({}) ^ {})", real, parameters_.name_of(0));
}

std::string Printer::affine(const Expr& expr, const std::vector<std::string>& args) {
  std::vector<std::string> terms;
  for (size_t i = 0; i < args.size(); ++i) {
    terms.push_back(expr->dims[i].is(1) ? args[i]
                                        : fmt::format("{} * {}", args[i], size(expr->dims[i])));
  }
  if (!expr->dims.back().is(0)) terms.push_back(size(expr->dims.back()));
  return fmt::format("{}", fmt::join(terms, " + "));
}

std::string Printer::division(const Expr& expr, const std::string& a, const std::string& b) {
  const bool quotient = expr->op == Op::Div;
  if (expr.type() == Type::F32 && quotient) {
    return expr->args[1].as_real() == 0.0 ? fmt::format("{} / from_bits(bitcast<u32>({}))", a, b)
                                          : fmt::format("{} / {}", a, b);
  }
  if (expr.type() != Type::Index) {
    return fmt::format("{}_{}({}, {})", quotient ? "div" : "rem", type_name(expr.type()), a, b);
  }
  auto divisor = static_cast<uint64_t>(expr->args[1].as_integer().value_or(0));
  if (parameters_.open_divisors && divisor > 4) divisor = 0;
  if (std::has_single_bit(divisor) && divisor < (uint64_t{1} << 31)) {
    return quotient ? fmt::format("{} >> {}u", a, std::countr_zero(divisor))
                    : fmt::format("{} & {}", a, divisor - 1);
  }
  // A divisor stays a number, which drivers turn into a multiplication.
  const std::string by = divisor != 0 ? std::to_string(static_cast<int32_t>(divisor)) : b;
  if (algebra::surely_non_negative(expr->args[0]) && expr->args[1].as_dim()) {
    return fmt::format("i32(u32({}) {} u32({}))", a, quotient ? '/' : '%', by);
  }
  return fmt::format("floor_{}({}, {})", quotient ? "div" : "mod", a, by);
}

std::string Printer::operation(const Expr& expr, const std::vector<std::string>& args) {
  if (const auto emulated = target_.i64 ? std::nullopt : emulate_wide(expr, args)) return *emulated;
  const std::string_view type = type_name(expr.type());
  switch (expr->op) {
    case Op::Affine:
      return affine(expr, args);
    case Op::Lane:
      return arrays_[expr->args[0]->integer].words == 1
                 ? args[0]
                 : fmt::format("{}[{}]", args[0], expr->integer);
    case Op::Check:
      reports_faults_ = true;
      // The earliest node wins: later ones may only have been misled by it.
      statement(fmt::format("if (!{}) {{ atomicMax(&fault, ~u32({})); }}", args[1],
                            parameters_.name_of_origin(expr->integer)));
      return args[0];
    case Op::Call:
      if (is_opaque(expr)) return hidden(args[0]);
      return fmt::format("{}({})", expr->function->name, fmt::join(args, ", "));
    case Op::Cast:
      // Widening and changing signedness are two steps: in one, naga extends by the wrong sign.
      if (const Type from = expr->args[0].type(); is_wide(expr.type()) && !is_real(from))
        return fmt::format("{}({}({}))", type, is_unsigned(from) ? "u64" : "i64", args[0]);
      return fmt::format("{}({})", type, args[0]);
    case Op::Bitcast:
      return fmt::format("bitcast<{}>({})", type, args[0]);
    case Op::Select:
      return fmt::format("select({}, {}, {})", args[2], args[1], args[0]);
    case Op::NonNegative:
      return args[0] + " >= 0";
    case Op::Not:
      return "!" + args[0];
    case Op::Min:
      return fmt::format("min({}, {})", args[0], args[1]);
    case Op::Max:
      return fmt::format("max({}, {})", args[0], args[1]);
    case Op::Div:
    case Op::Mod:
      return division(expr, args[0], args[1]);
    default:
      return fmt::format("({} {} {})", args[0], infix(expr->op, expr->args[0].type()), args[1]);
  }
}

std::string Printer::value(const Expr& expr) {
  if (expr->op == Op::Literal) return literal(expr);
  if (expr->op == Op::Arg) return args_.at(expr->integer);
  if (expr->op == Op::Var) return fmt::format("i32(i{})", expr->integer);
  if (const auto dim = expr.as_dim()) return size(*dim);
  if (const auto found = names_.find(expr->hash); found != names_.end()) return found->second;

  std::vector<std::string> args;
  for (const Expr& arg : expr->args) args.push_back(value(arg));
  if (const auto index = operand_to_hide(expr)) args[*index] = hidden(args[*index]);
  std::string name = prefix_ + std::to_string(names_.size());
  if (expr->op != Op::Words) {
    statement(fmt::format("let {} = {};", name, operation(expr, args)));
    return names_[expr->hash] = name;
  }
  const BoundArray& array = arrays_[expr->integer];
  std::string read = fmt::format("b{}[u32({})]", expr->integer, args[0]);
  if (array.atomic) read = fmt::format("atomicLoad(&{})", read);
  statement(expr->args[1].is_true() ? fmt::format("let {} = {};", name, read)
                                    : fmt::format("var {0} = {1}(); if ({2}) {{ {0} = {3}; }}",
                                                  name, wgsl_words(array.words), args[1], read));
  return names_[expr->hash] = name;
}

}  // namespace fuselage
