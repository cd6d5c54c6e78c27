#include "select/arrange.h"

#include <algorithm>

#include "graph/views.h"

namespace fuselage {
namespace {

// More are often an embedding's too, and would be held twice.
constexpr int64_t kMostArrangedWeights = 1 << 26;
constexpr int64_t kFewestPackedWeights = 1 << 17;  // fewer stay in a cache however they lie
constexpr int64_t kRowsToRepayTransposing = 3072;

// Whether a node is made of weights that a copy in f16 would not enlarge.
bool is_plain_weight(const Node& node) {
  if (node.kind != Node::Kind::Map)
    return node.constant && is_float(node.dtype) && bit_width(node.dtype) >= 16;
  return node.constant && std::ranges::all_of(loads_of(node), [](const Expr& load) {
           return is_plain_weight(*load->node);
         });
}

Dim weight_count(Value product) {
  return product->operands[1].extents[1] * product->operands[1].extents[2];
}

bool has_plain_weights(Value product) {
  const Operand& right = product->operands[1];
  if (!weight_count(product).is_constant() || weight_count(product) > kMostArrangedWeights)
    return false;
  const Index i = coordinates(right.extents);
  if (!right.at({0, i[1], i[2]}).same_as(right.at(i))) return false;
  const Value matrix =
      product.graph().map(DType::F16, part(right.extents, 1),
                          [&](const Index& at) { return right.at({0, at[0], at[1]}); });
  return is_plain_weight(*matrix.node());
}

// Whether a copy of the operand would be no larger than the one tensor that it reads.
bool is_whole_tensor(const Operand& operand) {
  const Expr& body = operand.body;
  return body->op == Op::Load && body->args.back().is_true() && !body->node->constant &&
         product(body->node->shape).hash() == product(operand.extents).hash();
}

bool repays_transposing(Value product) {
  return is_whole_tensor(product->operands[1]) &&
         product.dim(1).typical() >= kRowsToRepayTransposing;
}

// In blocks that a subgroup reads at once.
MatrixElement packed_weights(Value product, DType terms) {
  constexpr int kColumns = 8;
  constexpr int kDepths = 32;
  const ProductSizes sizes = sizes_of(*product.node());
  const Value packed = product.graph().map(
      terms, {ceil_div(sizes.columns, kColumns), ceil_div(sizes.depth, kDepths), kColumns, kDepths},
      [&](const Index& i) {
        const Expr k = i[1] * kDepths + i[3];
        const Expr n = i[0] * kColumns + i[2];
        const Expr weight =
            product->operands[1].at({0, k, n}, (k < sizes.depth) & (n < sizes.columns));
        // Weights that were already laid out once are taken from their source.
        return weight->op == Op::Load && weight->node->kind == Node::Kind::Map ? inline_load(weight)
                                                                               : weight;
      },
      Placement::Stored);
  return [packed](const Expr&, const Expr& k, const Expr& n) {
    return packed.at({n / kColumns, k / kDepths, n % kColumns, k % kDepths});
  };
}

MatrixElement arranged_right(Value product, DType terms) {
  const Operand& right = product->operands[1];
  const bool weights = has_plain_weights(product);
  // Lanes read them one by one, which unaligned rows would slow down.
  if (weights && (weight_count(product) >= kFewestPackedWeights || right.extents[1] % 8 != 0))
    return packed_weights(product, terms);
  if (!weights && !repays_transposing(product)) return elements_of(right);
  const Value turned = product.graph().map(
      weights ? terms : right.body->node->dtype,
      {weights ? 1 : right.extents[0], right.extents[2], right.extents[1]},
      [&](const Index& i) { return right.at({i[0], i[2], i[1]}); }, Placement::Contiguous);
  return [turned](const Expr& g, const Expr& k, const Expr& n) { return turned.at({g, n, k}); };
}

MatrixElement arranged_left(Value product) {
  const Operand& left = product->operands[0];
  if (!is_whole_tensor(left)) return elements_of(left);
  const Value rows = product.graph().map(
      left.body->node->dtype, left.extents, [&](const Index&) { return left.body; },
      Placement::Contiguous);
  return [rows](const Expr& g, const Expr& m, const Expr& k) { return rows.at({g, m, k}); };
}

}  // namespace

bool can_arrange(Value product) {
  return has_plain_weights(product) || repays_transposing(product);
}

Value arranged(Value product, DType terms) {
  return multiply(product.graph(), product.dtype(), sizes_of(*product.node()),
                  arranged_left(product), arranged_right(product, terms),
                  as<Product>(*product.node())->terms);
}

}  // namespace fuselage
