#include "primitives/linear_attention.h"

#include "base/error.h"

namespace fuselage {

std::string StateAttention::describe() const {
  return fmt::format("linear attention, {} queries{}", queries, delta_rule ? ", delta" : "");
}

Value attend_linearly(Graph& graph, const LinearAttention& a) {
  const auto operand = [&](const Dim& rows, const Dim& columns, const MatrixElement& element) {
    return Operand({a.batch, rows, columns},
                   [&](const Index& i) { return element(i[0], i[1], i[2]); });
  };
  return graph.apply(
      std::make_shared<StateAttention>(a.queries, a.delta_rule), DType::F32,
      {a.batch, a.depth + a.tokens * a.queries, a.value_depth},
      {operand(a.depth, a.value_depth, a.state), operand(a.tokens * a.queries, a.depth, a.query),
       operand(a.tokens, a.depth, a.key), operand(a.tokens, a.depth, a.decay),
       operand(a.tokens, a.value_depth, a.value), operand(a.tokens, 1, a.rate)});
}

}  // namespace fuselage
