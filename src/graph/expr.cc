#include "graph/expr.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "graph/fold.h"
#include "graph/graph.h"
#include "graph/index_algebra.h"
#include "graph/math.h"

namespace fuselage {
namespace {

bool is_literal(const Expr& x) { return x->op == Op::Literal; }

void unify(Expr& a, Expr& b) {
  if (a.type() == b.type()) return;
  const auto yields = [](const Expr& x, const Expr& other) {
    return x.type() == Type::Index || (is_literal(x) && other.type() != Type::Index);
  };
  if (yields(b, a) && !(is_literal(a) && is_real(b.type()))) {
    b = cast(a.type(), b);
  } else if (yields(a, b)) {
    a = cast(b.type(), a);
  } else {
    fail(ErrorKind::InvalidArgument, "the operands have different types");
  }
}

Expr index_binary(Op op, const Expr& a, const Expr& b) {
  switch (op) {
    case Op::Add:
      return algebra::linear({a, b}, {1, 1, 0});
    case Op::Sub:
      return algebra::linear({a, b}, {1, -1, 0});
    case Op::Mul:
      return algebra::multiply(a, b);
    case Op::Div:
      return algebra::divide(a, b);
    case Op::Mod:
      return algebra::modulo(a, b);
    case Op::Min:
    case Op::Max:
      return algebra::extremum(op, a, b);
    case Op::Less:
      return algebra::non_negative(algebra::linear({b, a}, {1, -1, -1}));
    case Op::LessEqual:
      return algebra::non_negative(b - a);
    case Op::Equal:
      return (a <= b) & (b <= a);
    default:
      break;
  }
  const Expr left = cast(Type::I32, a);
  return cast(Type::Index, with_args(Expr(ExprNode{op, Type::I32}), {left, cast(Type::I32, b)}));
}

// Whether `x op neutral` is `x`.
bool is_neutral(Op op, const Expr& neutral) {
  const auto integer = neutral.as_integer();
  if (op == Op::Mul || op == Op::Div) return integer == 1 || neutral.as_real() == 1.0;
  if (op == Op::And) return neutral.is_true();
  return integer == 0 && (op == Op::Add || op == Op::Sub || op == Op::Or || op == Op::Xor ||
                          op == Op::Shl || op == Op::Shr);
}

Expr binary(Op op, Expr a, Expr b) {
  const bool shift = op == Op::Shl || op == Op::Shr;
  if (shift && a.type() != Type::Index) {
    b = cast(Type::U32, b);
  } else if (!shift) {
    unify(a, b);
  }
  if (a.type() == Type::Index) return index_binary(op, a, b);
  if (is_literal(a) && is_literal(b)) return fold_binary(op, a, b);
  const bool commutes = op == Op::Add || op == Op::Mul || op == Op::And || op == Op::Or;
  if (commutes && is_literal(a)) std::swap(a, b);
  if (is_neutral(op, b)) return a;
  if (const auto sum = op == Op::Add ? shorter_sum(a, b) : std::nullopt) return *sum;
  if ((op == Op::And && b.is_false()) || (op == Op::Or && b.is_true())) return b;
  if ((op == Op::And || op == Op::Or) && a.same_as(b)) return a;
  const bool compares = op == Op::Less || op == Op::LessEqual || op == Op::Equal;
  return Expr(ExprNode{op, compares ? Type::Bool : a.type(), {a, b}});
}

// Parts that `matters` refuses stay as they are.
template <typename Replace, typename Matters>
Expr rewrite_where(const Expr& expr, const Replace& replace, const Matters& matters,
                   HashTable<Expr>& done) {
  if (!matters(expr)) return expr;
  if (expr->args.empty()) return replace(expr);
  if (const Expr* found = done.find(expr->hash)) return *found;
  std::vector<Expr> args;
  args.reserve(expr->args.size());
  bool changed = false;
  for (const Expr& arg : expr->args) {
    args.push_back(rewrite_where(arg, replace, matters, done));
    changed |= !args.back().same_as(arg);
  }
  Expr result = changed ? with_args(expr, args) : expr;
  // Simplifying may leave just an operand, or another operation on parts that have been seen.
  const auto is_result = [&](const Expr& arg) { return arg.same_as(result); };
  if (result->op == expr->op && std::ranges::none_of(args, is_result)) result = replace(result);
  done.insert(expr->hash, result);
  return result;
}

template <typename Matters>
void visit_where(const Expr& expr, const std::function<void(const Expr&)>& visitor,
                 const Matters& matters, HashTable<bool>& seen) {
  if (!matters(expr) || seen.find(expr->hash) != nullptr) return;
  seen.insert(expr->hash, true);
  for (const Expr& arg : expr->args) visit_where(arg, visitor, matters, seen);
  visitor(expr);
}

constexpr auto kEveryPart = [](const Expr&) { return true; };
constexpr auto kReadingParts = [](const Expr& part) { return part->reads_memory; };

}  // namespace

Type compute_type(DType dtype) {
  if (is_float(dtype)) return Type::F32;
  if (dtype == DType::Bool) return Type::Bool;
  if (bit_width(dtype) == 64) return is_signed_integer(dtype) ? Type::I64 : Type::U64;
  return is_signed_integer(dtype) ? Type::I32 : Type::U32;
}

Expr::Expr(ExprNode node) {
  Hash& hash = node.hash = Hash();
  hash.add(static_cast<uint64_t>(node.op) << 8 | static_cast<uint64_t>(node.type));
  node.form = Hash(hash).add(node.op == Op::Var ? node.integer : 0);
  hash.add(node.integer).add(std::bit_cast<uint64_t>(node.real));
  if (node.node != nullptr) hash.add(node.node->hash);
  if (node.function != nullptr) hash.add(node.function->name);
  node.vars = node.op == Op::Var ? uint64_t{1} << node.integer : 0;
  node.reads_memory = node.node != nullptr;
  node.has_arg = node.op == Op::Arg;
  node.symbolic = false;
  node.tree_size = 1;
  for (const Dim& dim : node.dims) {
    hash.add(dim.hash());
    node.symbolic |= !dim.is_constant();
  }
  for (const Expr& arg : node.args) {
    hash.add(arg->hash);
    node.form.add(arg->form);
    node.vars |= arg->vars;
    node.symbolic |= arg->symbolic;
    node.has_arg |= arg->has_arg;
    node.reads_memory |= arg->reads_memory;
    node.tree_size = std::min(node.tree_size + arg->tree_size, 1 << 20);
  }
  node_ = std::make_shared<ExprNode>(std::move(node));
}

Expr Expr::new_index(const Dim& index) {
  return Expr(ExprNode{
      .op = Op::Affine, .type = Type::Index, .dims = {index}, .lowest = index, .highest = index});
}

Expr::Expr(const Dim& index) {
  constexpr int64_t kMostKept = 256;
  // These live for ever and count no references, which threads would contend for.
  static const std::vector<Expr>& kept = *[] {
    auto* numbers = new std::vector<Expr>;
    for (int64_t number = 0; number <= kMostKept; ++number) numbers->push_back(new_index(number));
    return numbers;
  }();
  const bool is_kept = index.is_constant() && index.hint() >= 0 && index.hint() <= kMostKept;
  node_ = is_kept ? decltype(node_)(decltype(node_)(), kept[index.hint()].node_.get())
                  : new_index(index).node_;
}

Expr Expr::literal(Type type, int64_t value) {
  if (is_real(type)) return real(static_cast<double>(value), type);
  if (type == Type::I32 || type == Type::Index) value = static_cast<int32_t>(value);
  if (type == Type::Index) return Dim(value);
  if (type == Type::U32) value = static_cast<uint32_t>(value);
  if (type == Type::Bool) value = static_cast<int64_t>(value != 0);
  return Expr(ExprNode{.op = Op::Literal, .type = type, .integer = value});
}

Expr Expr::real(double value, Type type) {
  return Expr(ExprNode{.op = Op::Literal, .type = type, .real = static_cast<float>(value)});
}

Expr Expr::var(int position, const Dim& extent) {
  require(position < 64, "an operation spans more than 64 axes");
  require(extent >= 0, "an axis has a negative size, {}", extent.hint());
  if (extent.is(1)) return 0;
  return Expr(ExprNode{.op = Op::Var,
                       .type = Type::Index,
                       .dims = {extent},
                       .integer = position,
                       .lowest = 0,
                       .highest = extent - 1});
}

Expr Expr::arg(int position, Type type) {
  return Expr(ExprNode{.op = Op::Arg, .type = type, .integer = position});
}

Type Expr::type() const { return node_->type; }
bool Expr::same_as(const Expr& other) const { return node_->hash == other->hash; }
bool Expr::is_true() const { return type() == Type::Bool && as_integer() == 1; }
bool Expr::is_false() const { return type() == Type::Bool && as_integer() == 0; }

std::optional<Dim> Expr::as_dim() const {
  if (node_->op != Op::Affine || !node_->args.empty()) return {};
  return node_->dims[0];
}

std::optional<int64_t> Expr::as_integer() const {
  if (const auto dim = as_dim(); dim && dim->is_constant()) return dim->hint();
  if (!is_literal(*this) || is_real(type())) return {};
  return node_->integer;
}

std::optional<double> Expr::as_real() const {
  if (!is_literal(*this) || !is_real(type())) return {};
  return node_->real;
}

Expr operator+(const Expr& a, const Expr& b) { return binary(Op::Add, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return binary(Op::Sub, a, b); }
Expr operator-(const Expr& a) { return a * -1; }
Expr operator*(const Expr& a, const Expr& b) { return binary(Op::Mul, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return binary(Op::Div, a, b); }
Expr operator%(const Expr& a, const Expr& b) { return binary(Op::Mod, a, b); }
Expr operator<(const Expr& a, const Expr& b) { return binary(Op::Less, a, b); }
Expr operator<=(const Expr& a, const Expr& b) { return binary(Op::LessEqual, a, b); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr equal(const Expr& a, const Expr& b) { return binary(Op::Equal, a, b); }
Expr operator&(const Expr& a, const Expr& b) { return binary(Op::And, a, b); }
Expr operator|(const Expr& a, const Expr& b) { return binary(Op::Or, a, b); }
Expr operator^(const Expr& a, const Expr& b) { return binary(Op::Xor, a, b); }
Expr operator<<(const Expr& a, const Expr& count) { return binary(Op::Shl, a, count); }
Expr operator>>(const Expr& a, const Expr& count) { return binary(Op::Shr, a, count); }
Expr min(const Expr& a, const Expr& b) { return binary(Op::Min, a, b); }
Expr max(const Expr& a, const Expr& b) { return binary(Op::Max, a, b); }

Expr operator!(const Expr& a) {
  if (a.type() != Type::Bool) return a ^ Expr::literal(a.type(), -1);
  if (is_literal(a)) return a.is_false();
  return a->op == Op::Not ? a->args[0] : Expr(ExprNode{Op::Not, Type::Bool, {a}});
}

Expr clamp(const Expr& x, const Expr& lowest, const Expr& highest) {
  return min(max(x, lowest), highest);
}

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  Expr a = if_true;
  Expr b = if_false;
  unify(a, b);
  if (is_literal(condition) || a.same_as(b)) return condition.is_false() ? b : a;
  return Expr(ExprNode{Op::Select, a.type(), {condition, a, b}});
}

Expr cast(Type type, const Expr& x) {
  if (x.type() == type) return x;
  if (is_literal(x) || x.as_integer()) return fold_cast(type, x);
  if (type == Type::Bool) return !equal(x, zero(x.type()));
  if (x->op == Op::Cast) {
    const Expr& inner = x->args[0];
    const bool widened =
        (inner.type() == Type::F16 && x.type() == Type::F32) ||
        (inner.type() == Type::Index && x.type() == Type::I32) ||
        ((inner.type() == Type::Index || inner.type() == Type::I32) && x.type() == Type::I64);
    if (widened) return cast(type, inner);
  }
  return Expr(ExprNode{Op::Cast, type, {x}});
}

Expr bitcast(Type type, const Expr& x) {
  if (x.type() == type) return x;
  if (!is_real(type) && !is_real(x.type())) return cast(type, x);
  if (const auto bits = x.as_integer()) return std::bit_cast<float>(static_cast<uint32_t>(*bits));
  if (const auto value = x.as_real()) {
    return Expr::literal(type, std::bit_cast<uint32_t>(static_cast<float>(*value)));
  }
  return x->op == Op::Bitcast ? bitcast(type, x->args[0]) : Expr(ExprNode{Op::Bitcast, type, {x}});
}

Expr call(const Function& function, std::vector<Expr> args) {
  if (function.fold != nullptr && std::ranges::all_of(args, is_literal)) {
    return cast(function.result, function.fold(args.front()->real, args.back()->real));
  }
  return Expr(ExprNode{
      .op = Op::Call, .type = function.result, .args = std::move(args), .function = &function});
}

Expr check(const Expr& x, const Expr& valid, int origin) {
  if (valid.is_true()) return x;
  return Expr(ExprNode{.op = Op::Check,
                       .type = x.type(),
                       .args = {x, valid},
                       .integer = origin,
                       .lowest = x->lowest,
                       .highest = x->highest});
}

Expr zero(Type type) { return Expr::literal(type, 0); }

Expr masked(const Expr& x, const Expr& mask) {
  if (mask.is_true()) return x;
  // The mask may itself load, so it goes in as a placeholder that rewriting leaves alone.
  const Expr placeholder = Expr::arg(-1, Type::Bool);
  Expr result = rewrite(x, [&](const Expr& part) {
    if (part->node == nullptr && part->op != Op::Check) return part;
    std::vector<Expr> args = part->args;
    args.back() = part->op == Op::Check ? args.back() | !placeholder : args.back() & placeholder;
    return with_args(part, std::move(args));
  });
  if (result->node == nullptr) result = select(placeholder, result, zero(x.type()));
  HashTable<Expr> done;
  return rewrite_where(
      result, [&](const Expr& part) { return part.same_as(placeholder) ? mask : part; }, uses_arg,
      done);
}

Expr with_args(const Expr& expr, std::vector<Expr> args) {
  switch (expr->op) {
    case Op::Literal:
    case Op::Var:
    case Op::Arg:
      return expr;
    case Op::Affine:
      return algebra::linear(args, expr->dims);
    case Op::Load:
    case Op::Fetch:
      if (args.back().is_false()) return zero(expr.type());
      [[fallthrough]];
    case Op::Words:
    case Op::Lane:
      return Expr(
          ExprNode{expr->op, expr.type(), std::move(args), {}, expr->integer, 0, expr->node});
    case Op::Check:
      return check(args[0], args[1], static_cast<int>(expr->integer));
    case Op::Call:
      return call(*expr->function, std::move(args));
    case Op::Cast:
      return cast(expr.type(), args[0]);
    case Op::Bitcast:
      return bitcast(expr.type(), args[0]);
    case Op::Select:
      return select(args[0], args[1], args[2]);
    case Op::NonNegative:
      return algebra::non_negative(args[0]);
    case Op::Not:
      return !args[0];
    default:
      return binary(expr->op, args[0], args[1]);
  }
}

Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& replace) {
  HashTable<Expr> done;
  return rewrite_where(expr, replace, kEveryPart, done);
}

Expr rewrite_reads(const Expr& expr, const std::function<Expr(const Expr&)>& replace,
                   HashTable<Expr>& done) {
  return rewrite_where(expr, replace, kReadingParts, done);
}

void visit(const Expr& expr, const std::function<void(const Expr&)>& visitor) {
  HashTable<bool> seen;
  visit_where(expr, visitor, kEveryPart, seen);
}

void visit_reads(const Expr& expr, const std::function<void(const Expr&)>& visitor) {
  HashTable<bool> seen;
  visit_where(expr, visitor, kReadingParts, seen);
}

bool uses_arg(const Expr& expr) { return expr->has_arg; }

Expr substitute(const Expr& expr, const Index& coords, const std::vector<Expr>& args) {
  const auto replace = [&](const Expr& part) {
    if (part->op == Op::Var) return coords.at(part->integer);
    return part->op == Op::Arg && !args.empty() ? args.at(part->integer) : part;
  };
  HashTable<Expr> done;
  return rewrite_where(
      expr, replace, [](const Expr& part) { return part->vars != 0 || part->has_arg; }, done);
}

Index coordinates(const Shape& extents) {
  Index coords;
  for (const Dim& extent : extents)
    coords.push_back(Expr::var(static_cast<int>(coords.size()), extent));
  return coords;
}

Expr flatten(std::span<const Expr> coords, std::span<const Dim> shape) {
  std::vector<Dim> strides(shape.size() + 1);
  Dim stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride = stride * shape[axis];
  }
  return algebra::linear({coords.begin(), coords.end()}, strides);
}

Index unflatten(const Expr& position, std::span<const Dim> shape) {
  Index coords(shape.size(), 0);
  const auto outermost = std::ranges::find_if(shape, [](const Dim& dim) { return !dim.is(1); });
  Expr rest = position;
  for (size_t axis = shape.size(); axis-- > static_cast<size_t>(outermost - shape.begin());) {
    const bool last = shape.begin() + static_cast<ptrdiff_t>(axis) == outermost;
    coords[axis] = last ? rest : rest % shape[axis];
    if (!last) rest = rest / shape[axis];
  }
  return coords;
}

Expr in_range(const Expr& index, const Dim& size) { return (index >= 0) & (index < size); }

}  // namespace fuselage
