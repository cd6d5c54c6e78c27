#include "primitives/recurrence.h"

#include "graph/views.h"

namespace fuselage {
namespace {

// Gates `first` up to `first + count` as [directions, source unit, unit, gate], a vector per unit.
Operand packed_weights(Value weights, int64_t first, int64_t count) {
  const Shape shape = {weights.dim(0), weights.dim(3), weights.dim(2),
                       count == 3 ? kGateLanes : count};
  const Value packed = weights.graph().map(
      weights.dtype(), shape,
      [&](const Index& i) { return weights.at({i[0], i[3] + first, i[2], i[1]}, i[3] < count); },
      Placement::Stored);
  return {shape, [&](const Index& i) { return packed.at(i); }};
}

}  // namespace

RecurrenceResult recur(const Recurrence& r) {
  const Value initial = r.initial;
  const Dim steps = r.inputs.dim(0);
  initial.dim(3).pin();
  const int64_t gates = r.inputs.dim(3).pin();
  const Shape state = part(initial.shape(), 1);
  const auto formula = [&](const CellFormula& body) {
    return Operand({state[0], state[2]}, [&](const Index& i) {
      const auto arg = [](int position) { return Expr::arg(position, Type::F32); };
      CellState cell{i[0], i[1], {}, {}, arg(2 * kGateLanes), arg(2 * kGateLanes + 1)};
      for (int gate = 0; gate < gates; ++gate) {
        cell.inputs.push_back(arg(gate));
        cell.sums.push_back(arg(kGateLanes + gate));
      }
      if (r.gated_hidden) cell.sums.back() = arg(2 * kGateLanes + 2);
      return body ? body(cell) : cell.cell;
    });
  };
  std::vector<Operand> operands = {
      Operand(join(join({steps}, state), {gates}),
              [&](const Index& i) { return r.inputs.at({i[0], i[1], i[2], i[4], i[3]}); }),
      Operand(initial),
      Operand({state[1]}, [&](const Index& i) { return r.lengths.at(i); }),
      packed_weights(r.weights, 0, r.gated_hidden ? gates - 1 : gates),
      formula(r.next_hidden),
      formula(r.next_cell)};
  if (r.gated_hidden) {
    operands.push_back(packed_weights(r.weights, gates - 1, 1));
    operands.push_back(formula(r.gated_hidden));
  }
  const Value all = initial.graph().apply(std::make_shared<RecurrentLayer>(), DType::F32,
                                          join({steps + 2}, state), std::move(operands));
  return {slice(all, 0, 2, steps), slice(all, 0, 0, 2)};
}

}  // namespace fuselage
