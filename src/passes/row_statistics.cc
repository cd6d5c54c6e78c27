#include "passes/row_statistics.h"

#include "graph/views.h"
#include "passes/chains.h"

namespace fuselage {
namespace {

bool is_formula(const std::optional<Expr>& expr) {
  return expr && !(*expr)->reads_memory && (*expr)->vars == 0;
}

}  // namespace

std::optional<RowStatistic> match_row_statistic(Value result, Reducer reducer) {
  if (result->kind != Node::Kind::Map || result->placement != Placement::Auto ||
      result.rank() == 0 || !is_float(result.dtype()))
    return {};
  std::vector<Expr> loads = loads_of(*result.node());
  if (loads.size() != 2) return {};
  const auto size = [](const Expr& load) { return product(load->node->shape).typical(); };
  if (size(loads[0]) < size(loads[1])) std::swap(loads[0], loads[1]);
  if (size(loads[0]) == size(loads[1])) return {};
  const Expr& element = loads[0];
  const Node& source = *element->node;
  const Node* reduced = find_source(loads[1], [&](const Node& node) {
    const auto* reduction = as<Reduction>(node);
    return reduction != nullptr && reduction->reducer == reducer && is_float(node.dtype);
  });
  if (reduced == nullptr || !is_float(source.dtype) || !element->args.back().is_true()) return {};
  const Shape rows = part(result.shape(), 0, -1);
  // What records no guard is asked first.
  if (reduced->shape.size() != result.shape().size() || !reduced->shape.back().is(1) ||
      reduced->shape != join(rows, {1}) ||
      reduced->operands[0].extents != join(reduced->shape, {result.dim(-1)}))
    return {};
  const Index at = coordinates(result.shape());
  const Index row = part(at, 0, -1);
  const Expr position = flatten(part(element->args, 0, -1), source.shape);
  if (((position - at.back())->vars & at.back()->vars) != 0) return {};
  const auto term =
      in_terms_of(reduced->operands[0].at(join(row, {0, at.back()})), source, position);
  auto formula = in_terms_of(result->operands[0].body, *reduced, flatten(row, rows), 1);
  if (formula) formula = in_terms_of(*formula, source, position);
  if (!is_formula(term) || !is_formula(formula)) return {};

  result.graph().set_origin(reduced->origin);
  // A cast to f32 is a view, so the source may have a narrower type than the result.
  const Value x =
      result.graph().map(result.dtype(), result.shape(), [&](const Index&) { return element; });
  return RowStatistic{x, element, *term, *formula};
}

}  // namespace fuselage
