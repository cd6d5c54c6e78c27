// The intermediate form as text, for dumps.
#include <fmt/ranges.h>

#include <array>

#include "graph/graph.h"

namespace fuselage {
namespace {

constexpr std::array kOpNames = {
    "literal", "var",  "arg",  "affine",  "load",   "fetch",        "words",      "lane",
    "check",   "call", "cast", "bitcast", "select", "non_negative", "add",        "sub",
    "mul",     "div",  "mod",  "min",     "max",    "less",         "less_equal", "equal",
    "and",     "or",   "xor",  "not",     "shl",    "shr"};
static_assert(kOpNames.size() == static_cast<size_t>(Op::Shr) + 1);

}  // namespace

std::string text_of(const Expr& expr) {
  if (expr->tree_size > 2000) return "...";
  if (const auto value = expr.as_integer()) return std::to_string(*value);
  if (const auto value = expr.as_real()) return fmt::format("{}f", static_cast<float>(*value));
  if (expr->op == Op::Var) return fmt::format("i{}", expr->integer);
  if (expr->op == Op::Arg) return fmt::format("arg{}", expr->integer);
  std::vector<std::string> args;
  for (const Expr& arg : expr->args) args.push_back(text_of(arg));
  if (expr->op == Op::Affine) {
    for (size_t i = 0; i < args.size(); ++i) {
      if (!expr->dims[i].is(1)) args[i] += fmt::format("*({})", expr->dims[i].text());
    }
    if (!expr->dims.back().is(0)) args.push_back(expr->dims.back().text());
    return fmt::format("{}", fmt::join(args, " + "));
  }
  if (expr->node != nullptr) {
    const std::string mask = expr->args.back().is_true() ? "" : " if " + args.back();
    args.pop_back();
    return fmt::format("%{}[{}{}]", expr->node->id, fmt::join(args, ", "), mask);
  }
  const char* name =
      expr->op == Op::Call ? expr->function->name : kOpNames.at(static_cast<size_t>(expr->op));
  return fmt::format("{}({})", name, fmt::join(args, ", "));
}

std::string text_of(const Node& node) {
  constexpr std::array kKinds = {"input", "constant", "map"};
  std::string text = fmt::format(
      "%{}: {}{} = {}", node.id, name_of(node.dtype), formula_of(node.shape),
      node.primitive ? node.primitive->describe() : kKinds.at(static_cast<size_t>(node.kind)));
  if (node.base != nullptr) text += fmt::format(" over %{}", node.base->id);
  for (const Operand& operand : node.operands) {
    text += fmt::format("\n    {} {}", formula_of(operand.extents), text_of(operand.body));
  }
  return text;
}

}  // namespace fuselage
