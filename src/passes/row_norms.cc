#include <algorithm>
#include <unordered_map>

#include "graph/views.h"
#include "passes/passes.h"
#include "passes/row_statistics.h"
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
    if (value.rank() == 0 || value.dim(-1).typical() > kMaxRowLength) continue;
    const std::optional<RowStatistic> rows = match_row_statistic(value, Reducer::Sum);
    if (!rows) continue;
    Norm norm{rows->x, {rows->term}, rows->result};
    // A layer norm is found as two: one takes the mean off, and the next divides.
    if (const auto first = found.find(rows->element->node);
        first != found.end() && first->second.terms.size() < kMaxNormStages &&
        reads_as_it_is(value, rows->element)) {
      norm = chain_norms(first->second, norm);
    }
    graph.replace(value, apply_norm(norm));
    found.emplace(value.node(), std::move(norm));
  }
}

}  // namespace fuselage
