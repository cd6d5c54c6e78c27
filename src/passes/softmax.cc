#include "graph/math.h"
#include "graph/views.h"
#include "passes/chains.h"
#include "passes/passes.h"
#include "passes/row_statistics.h"
#include "primitives/rows.h"

namespace fuselage {
namespace {

// Whether `rows` takes the greatest element of each row off that row.
bool subtracts_peak(const RowStatistic& rows) {
  const Expr element = Expr::arg(0, Type::F32);
  const Expr peak = Expr::arg(1, Type::F32);
  const Expr result = without_roundings(rows.result);
  return rows.term.same_as(element) &&
         (result.same_as(element - peak) || result.same_as(element - maximum(peak, -kInfinity)) ||
          result.same_as(element - maximum(-kInfinity, peak)));
}

// The softmax of the rows that `load` reads in the shape of `result`, if they have had their peaks
// taken off, which a softmax does by itself.
Value softmax_of_unshifted(Value result, const Expr& load) {
  if (load->op != Op::Load || !load->args.back().is_true()) return {};
  const Value shifted(load->node);
  if (shifted->kind != Node::Kind::Map || shifted->operands[0].body->op != Op::Sub) return {};
  const Index at = coordinates(result.shape());
  const Index place = part(load->args, 0, -1);
  const auto rows = match_row_statistic(shifted, Reducer::Max);
  if (!rows || !subtracts_peak(*rows) || shifted.dim(-1).hash() != result.dim(-1).hash() ||
      !flatten(place, shifted.shape()).same_as(flatten(at, result.shape())))
    return {};
  result.graph().set_origin(result->origin);
  return softmax(result.graph().map(result.dtype(), result.shape(),
                                    [&](const Index&) { return rows->x.at(place); }));
}

// For exp(x) / sum(exp(x)).
Value spelled_softmax(Value result) {
  if (result->kind != Node::Kind::Map || !is_quotient(result->operands[0].body)) return {};
  const Expr element = Expr::arg(0, Type::F32);
  const auto rows = match_row_statistic(result, Reducer::Sum);
  if (!rows || !rows->term.same_as(element) || rows->x->kind != Node::Kind::Map) return {};
  const Expr share = without_roundings(rows->result);
  if (!is_quotient(share) || !share.same_as(with_args(share, {element, Expr::arg(1, Type::F32)})))
    return {};
  const Expr& power = rows->x->operands[0].body;
  if (power->op != Op::Call || !power.same_as(exp(power->args[0]))) return {};
  return softmax_of_unshifted(result, power->args[0]);
}

}  // namespace

void recognize_softmax(Graph& graph, std::span<const Value> outputs) {
  for (const Value value : graph.live_nodes(outputs)) {
    const Value plain = as<Softmax>(*value.node()) != nullptr
                            ? softmax_of_unshifted(value, value->operands[0].body)
                            : spelled_softmax(value);
    if (plain) graph.replace(value, plain);
  }
}

}  // namespace fuselage
