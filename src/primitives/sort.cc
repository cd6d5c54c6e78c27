#include "primitives/sort.h"

#include "graph/math.h"
#include "graph/views.h"

namespace fuselage {
namespace {

// Element [r, c] is that of `x` at [r, order[r, c]].
Value reorder(Value x, Value order) {
  return x.graph().map(x.dtype(), order.shape(),
                       [&](const Index& i) { return x.at({i[0], order.at(i)}); });
}

}  // namespace

Expr ordered_word(const Expr& x) {
  const Expr sign = Expr::literal(Type::U32, 0x80000000);
  if (x.type() == Type::F32) {
    const Expr bits = bitcast(Type::U32, x);
    return select(is_nan(x), highest_of(DType::U32), select(bits > sign, !bits, bits | sign));
  }
  const bool wide = x.type() == Type::I64 || x.type() == Type::U64;
  const Expr word = cast(Type::U32, wide ? x >> 32 : x);
  return x.type() == Type::I32 || x.type() == Type::I64 ? word ^ sign : word;
}

Value sort_words(Value keys, const Dim& count) {
  return keys.graph().apply(std::make_shared<Sort>(), DType::I32, {keys.dim(0), count},
                            {Operand(keys)});
}

Value argsort(Value x, const Dim& count, bool descending) {
  const Shape outer = part(x.shape(), 0, -1);
  const Shape shape = join(outer, {count});
  if (product(shape) == 0) return fill(x.graph(), DType::I32, shape, 0);
  const Value rows = reshape(x, {product(outer), x.dim(-1)});
  const auto keys = [&](Expr (*word)(const Expr&)) {
    return elementwise(DType::U32, {rows},
                       [&](const auto& e) { return descending ? !word(e[0]) : word(e[0]); });
  };
  if (bit_width(x.dtype()) < 64) return reshape(sort_words(keys(ordered_word), count), shape);
  // The sort is stable, so sorting by the lower half and then by the upper sorts by both.
  const Value by_low =
      sort_words(keys([](const Expr& e) { return cast(Type::U32, e); }), x.dim(-1));
  return reshape(reorder(by_low, sort_words(reorder(keys(ordered_word), by_low), count)), shape);
}

}  // namespace fuselage
