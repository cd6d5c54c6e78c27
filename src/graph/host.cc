#include "graph/host.h"

#include <array>

#include "base/error.h"
#include "graph/decode.h"
#include "graph/fold.h"

namespace fuselage {
namespace {

constexpr int64_t kMaxHostElements = 4096;
constexpr int64_t kMaxSizeElements = 32;
constexpr int kMaxDepth = 48;

Dim to_dim(const Expr& expr);

// Reduces an expression without loads to a literal, by pinning the sizes in it.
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

Dim truncating_divide(const Dim& a, const Dim& b) {
  return (a >= 0) == (b > 0) ? a / b : -(-a / b);
}

std::optional<Dim> binary_to_dim(const Expr& expr) {
  const Type type = expr->args[0].type();
  const bool logical = expr->op == Op::And || expr->op == Op::Or || expr->op == Op::Xor;
  if (is_real(type) || is_unsigned(type) || (logical && type != Type::Bool)) return {};
  const Dim a = to_dim(expr->args[0]);
  const Dim b = to_dim(expr->args[1]);
  const auto divide = [&] { return type == Type::Index ? a / b : truncating_divide(a, b); };
  switch (expr->op) {
    case Op::Add:
      return a + b;
    case Op::Sub:
      return a - b;
    case Op::Mul:
      return a * b;
    case Op::Div:
      return divide();
    case Op::Mod:
      return a - divide() * b;
    case Op::Min:
      return min(a, b);
    case Op::Max:
      return max(a, b);
    case Op::Less:
      return a < b;
    case Op::LessEqual:
      return a <= b;
    case Op::Equal:
      return a == b;
    case Op::And:
      return a != 0 && b != 0;
    case Op::Or:
      return a != 0 || b != 0;
    case Op::Xor:
      return a != b;
    default:
      return {};
  }
}

// Keeps integer arithmetic symbolic; conditions become guards, and anything else is pinned.
Dim to_dim(const Expr& expr) {
  const std::vector<Expr>& args = expr->args;
  if (const auto value = expr.as_integer()) return *value;
  if (expr->op == Op::Affine) {
    Dim sum = expr->dims.back();
    for (size_t i = 0; i < args.size(); ++i) sum = sum + to_dim(args[i]) * expr->dims[i];
    return sum;
  }
  if (expr->op == Op::Select) return to_dim(args[to_dim(args[0]) != 0 ? 1 : 2]);
  if (expr->op == Op::NonNegative) return to_dim(args[0]) >= 0;
  if (expr->op == Op::Not) return to_dim(args[0]) == 0;
  if (expr->op == Op::Check) {
    require(to_dim(args[1]) != 0, "an index in its shape arithmetic is out of range");
    return to_dim(args[0]);
  }
  if (expr->op == Op::Cast && !is_real(args[0].type()) && !is_unsigned(expr.type())) {
    Dim value = to_dim(args[0]);
    if (is_wide(expr.type()) || (value >= INT32_MIN && value <= INT32_MAX)) return value;
  }
  if (args.size() == 2 && expr->op != Op::Call) {
    if (auto value = binary_to_dim(expr)) return *value;
  }
  return *cast(Type::I64, to_literal(expr)).as_integer();
}

Expr integer_constant(Type type, const Dim& value) {
  return value.is_constant() ? Expr::literal(type, value.hint()) : cast(type, value);
}

}  // namespace

Expr HostEvaluator::element(const Node& node, int64_t position) {
  if (const auto found = known_.find({node.id, position}); found != known_.end())
    return found->second;
  if (node.kind == Node::Kind::Input) {
    if (!may_read_inputs_ || product(node.shape) > kMaxHostElements) throw NeedsGpuResult();
    const std::vector<Expr> values = read_input_(node);
    for (int64_t i = 0; i < std::ssize(values); ++i) known_[{node.id, i}] = values[i];
    return values.at(position);
  }
  if (node.kind == Node::Kind::Constant) {
    const int bits = bit_width(node.dtype);
    std::array<std::byte, 8> bytes{};
    node.reader(position * bits / 8, std::span(bytes).first((bits + 7) / 8));
    return decode_element(node.dtype, bytes, bits < 8 ? position % 2 : 0);
  }
  if (node.kind == Node::Kind::Kernel || depth_ >= kMaxDepth) throw NeedsGpuResult();
  ++depth_;
  Expr value = close(node.operands[0].at(unflatten(position, node.shape)));
  --depth_;
  if (!is_real(value.type())) {
    value = integer_constant(value.type(), to_dim(value));
  } else if (value->tree_size > 256) {
    value = to_literal(value);
  }
  return known_[{node.id, position}] = value;
}

Expr HostEvaluator::close(const Expr& expr) {
  return rewrite(expr, [&](const Expr& part) {
    if (part->op == Op::Check) return integer_constant(part.type(), to_dim(part));
    if (part->op != Op::Load) return part;
    if (to_dim(part->args.back()) == 0) return zero(part.type());
    const Shape& shape = part->node->shape;
    const int64_t position =
        to_dim(flatten(std::span(part->args).first(shape.size()), shape)).pin();
    require(position >= 0 && position < product(shape), "an index is out of range");
    return element(*part->node, position);
  });
}

std::vector<Expr> HostEvaluator::elements(Value x) {
  const int64_t count = x.size().pin();
  require(count <= kMaxHostElements, "a list of sizes has {} elements; the limit is {}", count,
          kMaxHostElements);
  depth_ = 0;
  std::vector<Expr> values;
  for (int64_t i = 0; i < count; ++i) values.push_back(element(*x.node(), i));
  return values;
}

std::vector<Dim> HostEvaluator::integers(Value x) {
  may_read_inputs_ = true;
  std::vector<Dim> values;
  for (const Expr& value : elements(x)) values.push_back(to_dim(value));
  return values;
}

std::vector<double> HostEvaluator::reals(Value x) {
  may_read_inputs_ = true;
  std::vector<double> values;
  for (const Expr& value : elements(x)) {
    const Expr literal = to_literal(value);
    values.push_back(is_real(literal.type()) ? literal->real
                                             : static_cast<double>(*literal.as_integer()));
  }
  return values;
}

std::optional<std::vector<Dim>> HostEvaluator::from_sizes(Value x) {
  const bool size_like =
      x.dtype() == DType::I64 || x.dtype() == DType::I32 || x.dtype() == DType::Bool;
  if (!size_like || x.rank() > 1 || !x.size().is_constant() || x.size() > kMaxSizeElements)
    return {};
  may_read_inputs_ = false;
  try {
    std::vector<Dim> values;
    for (const Expr& value : elements(x)) values.push_back(to_dim(value));
    return values;
  } catch (const NeedsGpuResult&) {
    return {};
  }
}

}  // namespace fuselage
