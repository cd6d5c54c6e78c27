#include "graph/host.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "graph/decode.h"
#include "graph/fold.h"

namespace fuselage {
namespace {

constexpr int64_t kMaxHostElements = 4096;
constexpr int64_t kMaxSizeElements = 32;
constexpr int kMaxDepth = 48;

Expr integer_constant(Type type, const Dim& value) {
  if (value.is_constant()) return Expr::literal(type, value.hint());
  // An Index would be compared with zero under a guard.
  return cast(type, type == Type::Bool ? cast(Type::I32, value) : value);
}

// Anything more could be pinned, which would cost a plan for each value.
bool only_counts(const Node& node) {
  bool counts = node.dtype == DType::Bool || node.dtype == DType::I32 || node.dtype == DType::I64;
  for (const Operand& operand : node.operands) {
    visit(operand.body, [&](const Expr& part) {
      constexpr std::array kCounting = {Op::Literal, Op::Affine, Op::Load,  Op::Cast,
                                        Op::Add,     Op::Sub,    Op::Select};
      const Type type = part.type();
      counts &=
          type == Type::Bool || ((type == Type::Index || type == Type::I32 || type == Type::I64) &&
                                 std::ranges::count(kCounting, part->op) > 0);
    });
  }
  return counts;
}

// Asked first, since reading an input may wait for the GPU.
bool follows_from(Value x, const std::set<int>& inputs) {
  return std::ranges::all_of(x.graph().live_nodes({&x, 1}), [&](Value part) {
    return !part->primitive && part.size().is(1) && only_counts(*part.node()) &&
           (part->kind != Node::Kind::Input || inputs.contains(part->input));
  });
}

}  // namespace

Dim HostEvaluator::to_dim(const Expr& expr) const {
  return to_size(expr, for_sizes_ ? Wrapping::Pin : Wrapping::LeaveToGpu);
}

Expr HostEvaluator::element(const Node& node, int64_t position) {
  if (const auto found = known_.find({node.id, position}); found != known_.end())
    return found->second;
  if (node.kind == Node::Kind::Input) {
    if ((!for_sizes_ && !reads_inputs_) || product(node.shape) > kMaxHostElements)
      throw NeedsGpuResult();
    const std::vector<Expr> values = read_input_(node);
    for (int64_t i = 0; i < std::ssize(values); ++i) known_[{node.id, i}] = values[i];
    return values.at(position);
  }
  if (node.kind == Node::Kind::Constant) {
    const int bits = bit_width(node.dtype);
    std::array<std::byte, 8> bytes{};
    node.reader(position * bits / 8, std::span(bytes).first((bits + 7) / 8));
    return decode_element(node.dtype, bytes, bits < 8 ? position % (8 / bits) : 0);
  }
  if (node.kind == Node::Kind::Primitive || depth_ >= kMaxDepth) throw NeedsGpuResult();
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
    const Dim place = to_dim(flatten(std::span(part->args).first(shape.size()), shape));
    if (!for_sizes_ && !place.is_constant()) throw NeedsGpuResult();
    const int64_t position = place.pin();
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
  for_sizes_ = true;
  std::vector<Dim> values;
  for (const Expr& value : elements(x))
    values.push_back(to_dim(is_real(value.type()) ? cast(Type::I64, value) : value));
  return values;
}

std::vector<Dim> HostEvaluator::float_bits(Value x) {
  for_sizes_ = true;
  std::vector<Dim> values;
  for (const Expr& value : elements(x)) values.push_back(to_dim(value));
  return values;
}

std::vector<double> HostEvaluator::reals(Value x) {
  for_sizes_ = true;
  std::vector<double> values;
  for (const Expr& value : elements(x)) {
    const Expr literal = to_literal(value);
    values.push_back(is_real(literal.type()) ? literal->real
                                             : static_cast<double>(*literal.as_integer()));
  }
  return values;
}

std::optional<std::vector<Dim>> HostEvaluator::from_sizes(Value x, const std::set<int>& sizes) {
  const bool size_like =
      x.dtype() == DType::I64 || x.dtype() == DType::I32 || x.dtype() == DType::Bool;
  if (!size_like || x.rank() > 1 || !x.size().is_constant() || x.size() > kMaxSizeElements)
    return {};
  for_sizes_ = false;
  reads_inputs_ = !sizes.empty() && follows_from(x, sizes);
  try {
    std::vector<Dim> values;
    for (const Expr& value : elements(x)) values.push_back(to_dim(value));
    return values;
  } catch (const NeedsGpuResult&) {
    return {};
  }
}

}  // namespace fuselage
