#include "primitives/scatter.h"

#include "base/error.h"
#include "graph/math.h"
#include "graph/views.h"

namespace fuselage {
namespace {

// Whether the updates are whole rows of `base`, made of whole vectors.
bool writes_rows(Value base, const Shape& extents, const Update& each) {
  if (extents.empty() || !each.mask.is_true() || !extents.back().surely_multiple_of(kRowVector))
    return false;
  const Expr column = coordinates(extents).back();
  const Expr row_start = flatten(each.coords, base.shape()) - column;
  return (row_start->vars & column->vars) == 0 && (row_start % kRowVector).as_integer() == 0;
}

std::vector<Operand> operands_of(const Update& each, const Shape& shape, const Shape& extents) {
  const auto operand = [&](const Expr& body) {
    return Operand(extents, [&](const Index&) { return body; });
  };
  return {operand(flatten(each.coords, shape)), operand(each.value), operand(each.mask)};
}

using Updates = std::function<Update(const Index&)>;

// Atomics have 32 bits, so 64-bit sums are taken in limbs, each too narrow to overflow a word.
Value add_wide(Value base, const Shape& extents, const Updates& update) {
  const Dim count = product(extents);
  const int bits = count <= 1 << 16 ? 16 : count <= 1 << 24 ? 8 : 1;
  const int limbs = 32 / bits + 1;  // the upper word may wrap, so it stays whole
  const auto each_limb = [&](const Index& i) {
    const Update whole = update(part(i, 0, -1));
    const Expr word = cast(Type::U32, whole.value >> i.back() * bits);
    return Update{join(whole.coords, {i.back()}),
                  select(i.back() < limbs - 1, word & ((1 << bits) - 1), word), whole.mask};
  };
  const Value sums = scatter(fill(base.graph(), DType::U32, join(base.shape(), {limbs}), 0),
                             join(extents, {limbs}), each_limb, Combine::Add);
  return base.graph().map(base.dtype(), base.shape(), [&](const Index& i) {
    Expr total = base.at(i);
    for (int limb = 0; limb < limbs; ++limb) {
      total = total + (cast(total.type(), sums.at(join(i, {limb}))) << limb * bits);
    }
    return total;
  });
}

// The upper words compete first, and then the lower words of those that tied for the lead.
Value extreme_wide(Value base, const Shape& extents, const Updates& update, Combine combine) {
  const DType upper = base.dtype() == DType::I64 ? DType::I32 : DType::U32;
  const auto high = [&](const Expr& x) { return cast(compute_type(upper), x >> 32); };
  const auto each_high = [&](const Index& i) {
    const Update whole = update(i);
    return Update{whole.coords, high(whole.value), whole.mask};
  };
  const Value highs = scatter(elementwise(upper, {base}, [&](const auto& x) { return high(x[0]); }),
                              extents, each_high, combine);
  const Expr loser = combine == Combine::Max ? lowest_of(DType::U32) : highest_of(DType::U32);
  const auto low = [&](const Expr& x, const Expr& leader) {
    return select(equal(high(x), leader), cast(Type::U32, x), loser);
  };
  const auto each_low = [&](const Index& i) {
    const Update whole = update(i);
    return Update{whole.coords, low(whole.value, highs.at(whole.coords, whole.mask)), whole.mask};
  };
  const Value lows = scatter(
      elementwise(DType::U32, {base, highs}, [&](const auto& x) { return low(x[0], x[1]); }),
      extents, each_low, combine);
  return elementwise(base.dtype(), {highs, lows}, [](const auto& x) {
    return (cast(Type::U64, x[0]) << 32) | cast(Type::U64, x[1]);
  });
}

}  // namespace

std::string Scatter::describe() const {
  return fmt::format("scatter {}{}", static_cast<int>(combine), distinct_rows ? ", rows" : "");
}

Value scatter(Value base, const Shape& extents, const std::function<Update(const Index&)>& update,
              Combine combine) {
  if (base.empty() || product(extents) == 0) return base;
  require(product(extents) <= kMaxElements, "there are too many updates");
  if (bit_width(base.dtype()) == 64) {
    if (combine == Combine::Add) return add_wide(base, extents, update);
    if (combine == Combine::Min || combine == Combine::Max)
      return extreme_wide(base, extents, update, combine);
  }
  const Update each = update(coordinates(extents));
  const bool distinct_rows =
      each.distinct && combine == Combine::Replace && writes_rows(base, extents, each);
  return base.graph().update(std::make_shared<Scatter>(combine, distinct_rows), base,
                             operands_of(each, base.shape(), extents));
}

Value scatter_whole(Graph& graph, DType dtype, const Shape& shape, const Shape& extents,
                    const std::function<Update(const Index&)>& update) {
  if (product(shape) == 0) return fill(graph, dtype, shape, 0);
  require(product(extents) <= kMaxElements, "there are too many updates");
  return graph.apply(std::make_shared<Scatter>(Combine::Replace, false), dtype, shape,
                     operands_of(update(coordinates(extents)), shape, extents));
}

}  // namespace fuselage
