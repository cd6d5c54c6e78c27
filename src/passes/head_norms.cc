// Few threads of an attention read a token's query and key. Each of those adding up its whole head
// takes less time than a dispatch.
#include <algorithm>
#include <array>
#include <set>

#include "passes/passes.h"
#include "primitives/attention.h"
#include "primitives/rows.h"
#include "primitives/scatter.h"

namespace fuselage {
namespace {

constexpr int64_t kLongestHead = 256;
constexpr int64_t kMostNormedHeads = 128;

bool has_few_short_rows(Value norm) {
  return norm.size().is_constant() && norm.dim(0) <= kMostNormedHeads &&
         norm.dim(1) <= kLongestHead;
}

// The nodes that something reads, directly or through maps, other than as a token's query or entry.
std::set<const Node*> read_in_bulk(std::span<const Value> order, std::span<const Value> outputs) {
  std::set<const Node*> read;
  for (const Value output : outputs) read.insert(output.node());
  for (size_t at = order.size(); at-- > 0;) {
    const Node& node = *order[at].node();
    const auto* scatter = as<Scatter>(node);
    if (node.base != nullptr) read.insert(node.base);
    if (node.kind == Node::Kind::Map ? !read.contains(&node) : scatter && scatter->distinct_rows)
      continue;
    const bool decodes = as<SoftmaxAttention>(node) != nullptr && node.shape[1].is(1);
    for (const Operand& operand : std::span(node.operands).subspan(decodes ? kQuery + 1 : 0)) {
      visit(operand.body, [&](const Expr& part) {
        if (part->op == Op::Load) read.insert(part->node);
      });
    }
  }
  return read;
}

Value spelled_out(Value norm) {
  const std::vector<Operand>& operands = norm->operands;
  const auto sum_of_row = [&](const Index& i) {
    std::array<Expr, 4> sums = {0.0F, 0.0F, 0.0F, 0.0F};
    for (int64_t column = 0; column < norm.dim(1).hint(); ++column) {
      Expr& sum = sums[column % sums.size()];
      sum = sum + substitute(operands[1].body, {}, {operands[0].at({i[0], column})});
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  };
  const Value sums = norm.graph().map(DType::F32, {norm.dim(0)}, sum_of_row, Placement::Inline);
  return norm.graph().map(
      norm.dtype(), norm.shape(),
      [&](const Index& i) {
        return substitute(operands[2].body, {}, {operands[0].at(i), sums.at({i[0]})});
      },
      Placement::Inline);
}

}  // namespace

void spell_out_head_norms(Graph& graph, std::span<const Value> outputs) {
  const std::vector<Value> order = graph.live_nodes(outputs);
  const std::set<const Node*> in_bulk = read_in_bulk(order, outputs);
  for (const Value value : order) {
    if (!as<RmsNorm>(*value.node()) || in_bulk.contains(value.node()) || !has_few_short_rows(value))
      continue;
    graph.set_origin(value->origin);
    graph.replace(value, spelled_out(value));
  }
}

}  // namespace fuselage
