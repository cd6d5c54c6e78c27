// Selection for the position of an extreme.
#include "primitives/extreme.h"

#include "graph/math.h"
#include "graph/views.h"
#include "primitives/sort.h"
#include "select/selector.h"

namespace fuselage {
namespace {

// One reduction finds the extreme, and another its position.
Value extreme_then_position(Value input, const ExtremePosition& wanted) {
  const int axis = wanted.axis;
  // Stored, since a value that is computed twice might not come out the same.
  const Value x = place(input, Placement::Contiguous);
  const Value extreme = reduce_axes(wanted.reducer, x, {axis});
  const Value positions = x.graph().map(DType::I32, x.shape(), [&](const Index& i) {
    const Expr found = equal(x.at(i), extreme.broadcast_at(i)) | is_nan(x.at(i));
    return select(found, i[axis], wanted.last ? 0 : x.dim(axis) - 1);
  });
  return reduce_axes(wanted.last ? Reducer::Max : Reducer::Min, positions, {axis});
}

// One reduction, of 64-bit numbers whose upper half ranks an element and lower half its position.
Value extreme_with_position(Value x, const ExtremePosition& wanted) {
  const auto tie_breaker = [&](const Expr& word) { return wanted.last ? word : !word; };
  Shape shape = x.shape();
  shape[wanted.axis] = 1;
  const Value best = reduce(x.graph(), Reducer::Max, DType::U64, shape, {x.dim(wanted.axis)},
                            [&](Index i, const Index& position) {
                              i[wanted.axis] = position[0];
                              const Expr word = ordered_word(x.at(i));
                              const Expr rank = wanted.reducer == Reducer::Max
                                                    ? word
                                                    : select(is_nan(x.at(i)), word, !word);
                              return cast(Type::U64, rank) << 32 |
                                     cast(Type::U64, tie_breaker(cast(Type::U32, position[0])));
                            });
  return x.graph().map(DType::I32, shape,
                       [&](const Index& i) { return tie_breaker(cast(Type::U32, best.at(i))); });
}

}  // namespace

Value select_extreme_position(Value node, Selector& s) {
  const ExtremePosition& wanted = *as<ExtremePosition>(*node.node());
  const Value x = s.graph.map(wanted.input_type, node->operands[0]);
  const bool packs = bit_width(x.dtype()) <= 32 && s.flag("extreme.packed", true);
  return packs ? extreme_with_position(x, wanted) : extreme_then_position(x, wanted);
}

}  // namespace fuselage
