#include <algorithm>
#include <unordered_map>

#include "graph/views.h"
#include "passes/chains.h"
#include "passes/passes.h"
#include "primitives/rows.h"

namespace fuselage {
namespace {

// One workgroup takes a whole row, which is too few for a longer one.
constexpr int64_t kMaxRowLength = 16384;
constexpr size_t kMaxNormStages = 2;  // a mean and a variance

// In its formulas, Arg 0 is an element of `x` and the other Args are the sums of the terms.
struct Norm {
  Value x;
  std::vector<Expr> terms;
  Expr result;
};

bool is_float_sum(const Node& node) {
  const auto* reduction = as<Reduction>(node);
  return reduction != nullptr && reduction->reducer == Reducer::Sum && is_float(node.dtype);
}

bool is_formula(const std::optional<Expr>& expr) {
  return expr && !(*expr)->reads_memory && (*expr)->vars == 0;
}

// `result` is made of `element`, which runs along its rows, and of a `statistic` of each row.
std::optional<Norm> match_norm(Value result, const Expr& element, const Expr& statistic) {
  const Node& source = *element->node;
  const Node* sum = find_source(statistic, is_float_sum);
  if (sum == nullptr || !is_float(source.dtype) || !element->args.back().is_true()) return {};
  const Shape rows = part(result.shape(), 0, -1);
  if (sum->shape != join(rows, {1}) ||
      sum->operands[0].extents != join(sum->shape, {result.dim(-1)}) ||
      result.dim(-1).typical() > kMaxRowLength) {
    return {};
  }
  const Index at = coordinates(result.shape());
  const Index row = part(at, 0, -1);
  const Expr position = flatten(part(element->args, 0, -1), source.shape);
  if (((position - at.back())->vars & at.back()->vars) != 0) return {};
  const auto term = in_terms_of(sum->operands[0].at(join(row, {0, at.back()})), source, position);
  auto formula = in_terms_of(result->operands[0].body, *sum, flatten(row, rows), 1);
  if (formula) formula = in_terms_of(*formula, source, position);
  if (!is_formula(term) || !is_formula(formula)) return {};

  result.graph().set_origin(sum->origin);
  // A cast to f32 is a view, so the source may have a narrower type than the result.
  const Value x =
      result.graph().map(result.dtype(), result.shape(), [&](const Index&) { return element; });
  return Norm{x, {*term}, *formula};
}

bool reads_as_it_is(Value reader, const Expr& load) {
  return load->node->dtype == reader.dtype() &&
         std::ranges::equal(load->node->shape, reader.shape(), {}, &Dim::hash, &Dim::hash) &&
         std::ranges::equal(part(load->args, 0, -1), coordinates(reader.shape()), &Expr::same_as);
}

// `second` has one stage, and reads the result of `first`.
Norm chain_norms(Norm first, const Norm& second) {
  first.terms.push_back(substitute(second.terms[0], {}, {first.result}));
  const Expr sum = Expr::arg(static_cast<int>(first.terms.size()), Type::F32);
  first.result = substitute(second.result, {}, {first.result, sum});
  return first;
}

Value apply_norm(const Norm& norm) {
  const auto formula_for = [](const Expr& formula) -> RowFormula {
    return [formula](const Expr& element, const std::vector<Expr>& sums) {
      return substitute(formula, {}, join({element}, sums));
    };
  };
  std::vector<RowStage> stages;
  for (const Expr& term : norm.terms) stages.push_back({Reducer::Sum, formula_for(term)});
  return transform_rows("row_norm", norm.x, -1, stages, formula_for(norm.result));
}

}  // namespace

void recognize_row_norms(Graph& graph, std::span<const Value> outputs) {
  std::unordered_map<const Node*, Norm> found;
  for (const Value value : graph.live_nodes(outputs)) {
    if (value->kind != Node::Kind::Map || value->placement != Placement::Auto ||
        value.rank() == 0 || !is_float(value.dtype()))
      continue;
    std::vector<Expr> loads = loads_of(*value.node());
    if (loads.size() != 2) continue;
    const auto size = [](const Expr& load) { return product(load->node->shape).typical(); };
    if (size(loads[0]) < size(loads[1])) std::swap(loads[0], loads[1]);
    if (size(loads[0]) == size(loads[1])) continue;
    std::optional<Norm> norm = match_norm(value, loads[0], loads[1]);
    if (!norm) continue;
    // A layer norm is found as two: one takes the mean off, and the next divides.
    if (const auto first = found.find(loads[0]->node);
        first != found.end() && first->second.terms.size() < kMaxNormStages &&
        reads_as_it_is(value, loads[0])) {
      norm = chain_norms(first->second, *norm);
    }
    graph.replace(value, apply_norm(*norm));
    found.emplace(value.node(), std::move(*norm));
  }
}

}  // namespace fuselage
