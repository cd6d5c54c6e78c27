#include "primitives/suppress.h"

#include "graph/views.h"

namespace fuselage {

Value suppress(Value eligible, const Expr& limit, const Conflict& conflict) {
  Graph& graph = eligible.graph();
  if (eligible.empty()) return fill(graph, DType::I32, eligible.shape(), 0);
  const Shape outer = part(eligible.shape(), 0, -1);
  const Dim items = eligible.dim(-1);
  const Shape shape = {product(outer), items};
  const Value rows = reshape(eligible, shape);
  const auto in_conflict = [&](const Index& i) {
    return conflict(unflatten(i[0], outer), i[1], i[2]);
  };
  const Value kept = graph.apply(std::make_shared<Suppression>(), DType::I32, shape,
                                 {Operand(rows), Operand(join(shape, {items}), in_conflict),
                                  Operand({}, [&](const Index&) { return limit; })});
  return reshape(kept, eligible.shape());
}

}  // namespace fuselage
