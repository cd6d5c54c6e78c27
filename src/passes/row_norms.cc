#include "graph/views.h"
#include "passes/chains.h"
#include "passes/passes.h"
#include "primitives/rows.h"

namespace fuselage {
namespace {

// One workgroup takes a whole row, which is too few for a longer one.
constexpr int64_t kMaxRowLength = 16384;

bool is_float_sum(const Node& node) {
  const auto* reduction = as<Reduction>(node);
  return reduction != nullptr && reduction->reducer == Reducer::Sum && is_float(node.dtype);
}

bool is_formula(const std::optional<Expr>& expr) {
  return expr && !(*expr)->reads_memory && (*expr)->vars == 0;
}

// `result` reads a tensor of its own shape, and `statistic`, which has an element for each row.
void recognize_norm(Value result, Value x, const Expr& statistic) {
  const Node* sum = find_source(statistic, is_float_sum);
  if (sum == nullptr || !is_float(x.dtype()) || x.rank() != result.rank()) return;
  const Shape rows = part(x.shape(), 0, -1);
  if (x.shape() != result.shape() || sum->shape != join(rows, {1}) ||
      sum->operands[0].extents != join(sum->shape, {x.dim(-1)}) ||
      x.dim(-1).typical() > kMaxRowLength) {
    return;
  }
  const Index at = coordinates(result.shape());
  const Index row = part(at, 0, -1);
  const Expr position = flatten(at, x.shape());
  const auto term =
      in_terms_of(sum->operands[0].at(join(row, {0, at.back()})), *x.node(), position);
  auto formula = in_terms_of(result->operands[0].body, *sum, flatten(row, rows), 1);
  if (formula) formula = in_terms_of(*formula, *x.node(), position);
  if (!is_formula(term) || !is_formula(formula)) return;

  Graph& graph = result.graph();
  graph.set_origin(sum->origin);
  const RowStage stage{Reducer::Sum,
                       [&](const Expr& v, const auto&) { return substitute(*term, {}, {v}); }};
  graph.replace(result,
                transform_rows("row_norm", x, -1, {stage}, [&](const Expr& v, const auto& sums) {
                  return substitute(*formula, {}, {v, sums[0]});
                }));
}

}  // namespace

void recognize_row_norms(Graph& graph, std::span<const Value> outputs) {
  for (const Value value : graph.live_nodes(outputs)) {
    if (value->kind != Node::Kind::Map || value->placement != Placement::Auto || value.rank() == 0)
      continue;
    std::vector<Expr> loads = loads_of(*value.node());
    if (loads.size() != 2) continue;
    const auto size = [](const Expr& load) { return product(load->node->shape).typical(); };
    if (size(loads[0]) < size(loads[1])) std::swap(loads[0], loads[1]);
    const Value x(loads[0]->node);
    if (size(loads[0]) > size(loads[1]) && x.dtype() == value.dtype())
      recognize_norm(value, x, loads[1]);
  }
}

}  // namespace fuselage
