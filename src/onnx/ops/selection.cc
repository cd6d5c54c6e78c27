// Operators that select elements by their values. For most, the data decides the result's size.
#include "onnx/lowering.h"
#include "primitives/scan.h"
#include "primitives/scatter.h"
#include "primitives/sort.h"
#include "primitives/suppress.h"

namespace fuselage::onnx {
namespace {

constexpr int kFlagsInWord = 32;

// The results of a measuring step. `count_flags` gives the first three.
enum Measured : uint8_t { kFlagWords, kRunningCount, kTotal, kOrder };

// Measures which elements of `flags` are nonzero, as bits, and how many: up to the end of each
// word, and in all.
void count_flags(Lowering& c, Value flags) {
  const auto flag_as_bit = [&](const Index& i, const Index& bit) {
    const Expr position = i[0] * kFlagsInWord + bit[0];
    const Expr flag = cast(Type::Bool, flags.at_flat(position, position < flags.size()));
    return cast(Type::U32, flag) << bit[0];
  };
  const Shape shape = {ceil_div(flags.size(), kFlagsInWord)};
  // Reading the results where they are stored saves a copy of each.
  const Value words =
      place(reduce(c.graph, Reducer::Sum, DType::U32, shape, {kFlagsInWord}, flag_as_bit),
            Placement::Stored);
  const Value counts = c.graph.map(
      DType::I32, shape, [&](const Index& i) { return count_ones(words.at(i)); },
      Placement::Inline);
  const Value running = place(scan(Reducer::Sum, counts, 0), Placement::Stored);
  c.set(kFlagWords, words);
  c.set(kRunningCount, running);
  c.set(kTotal, fill(c.graph, DType::I32, {1}, running.at({running.size() - 1})));
}

// Bit 0 is the flag at `position`, and the others are those after it in its word.
Expr flags_from(Lowering& c, const Expr& position) {
  return c.measured[kFlagWords].at({position / kFlagsInWord}) >> position % kFlagsInWord;
}

// How many of the flags up to `position` are set, not counting its own.
Expr flags_before(Lowering& c, const Expr& position) {
  return c.measured[kRunningCount].at({position / kFlagsInWord}) -
         cast(Type::I32, count_ones(flags_from(c, position)));
}

// The flat positions of the flags that `count_flags` found set, in rising order.
Value flagged_positions(Lowering& c) {
  const Value words = c.measured[kFlagWords];
  const Dim total = words.empty() ? Dim(0) : c.host.integers(c.measured[kTotal])[0];
  const auto position = [&](const Index& i) {
    return Update{{cast(Type::Index, flags_before(c, i[0]))},
                  cast(Type::I32, i[0]),
                  cast(Type::Bool, flags_from(c, i[0]) & 1)};
  };
  return scatter_whole(c.graph, DType::I32, {total}, {words.size() * kFlagsInWord}, position);
}

Expr index_at(Value positions, const Index& coords, const Expr& mask = true) {
  return cast(Type::Index, positions.at(coords, mask));
}

Value take(Value x, int axis, Value positions) {
  Shape shape = x.shape();
  shape[axis] = positions.size();
  return x.graph().map(x.dtype(), shape, [&](Index i) {
    i[axis] = index_at(positions, {i[axis]});
    return x.at(i);
  });
}

// The input and the axis to select along: without that attribute, the flattened input.
std::pair<Value, int> input_and_axis(Lowering& c) {
  const Value x = c.input(0);
  if (!c.node.has("axis")) return {reshape(x, {x.size()}), 0};
  return {x, normalize_axis(c.node.integer("axis"), x.rank())};
}

// Coordinate `axis` of a flat position in `shape`, for an axis that is itself a coordinate.
Expr coordinate(const Expr& position, const Shape& shape, const Expr& axis) {
  const Index coords = unflatten(position, shape);
  Expr result = coords[0];
  for (size_t k = 1; k < coords.size(); ++k) result = select(axis >= k, coords[k], result);
  return result;
}

void top_k(Lowering& c) {
  const int axis = normalize_axis(c.node.integer("axis", -1), c.input(0).rank());
  const Value x = move_axis(c.input(0), axis, -1);
  const Shape given = c.has_input(1) ? c.integers(1) : Shape{c.node.integer("k")};
  require(given.size() == 1, "K must have exactly one element");
  const Dim& k = given[0];
  require(k >= 0 && k <= x.dim(-1), "K is {}, but the axis has {} elements", k.hint(),
          x.dim(-1).hint());
  const Value order = argsort(x, k, c.node.flag("largest", true));
  const Value values = c.graph.map(x.dtype(), order.shape(), [&](Index i) {
    i.back() = index_at(order, i);
    return x.at(i);
  });
  c.set(0, move_axis(values, -1, axis));
  c.set(1, move_axis(order, -1, axis));
}

Value non_zero(Lowering& c) {
  const Shape shape = c.input(0).rank() == 0 ? Shape{1} : c.input(0).shape();
  const Value positions = flagged_positions(c);
  if (positions.empty()) return fill(c.graph, DType::I64, {shape.size(), 0}, 0);
  return c.graph.map(DType::I64, {shape.size(), positions.size()}, [&](const Index& i) {
    return coordinate(index_at(positions, {i[1]}), shape, i[0]);
  });
}

void measure_compress(Lowering& c) {
  const auto [x, axis] = input_and_axis(c);
  const Value condition = c.input(1);
  require(condition.rank() == 1, "the condition has rank {}, not 1", condition.rank());
  count_flags(c, slice(condition, 0, 0, min(condition.size(), x.dim(axis))));
}

Value compress(Lowering& c) {
  const auto [x, axis] = input_and_axis(c);
  return take(x, axis, flagged_positions(c));
}

// Sorts the slices, and flags each that differs from the one before it.
void measure_unique(Lowering& c) {
  const auto [x, axis] = input_and_axis(c);
  const Dim count = x.dim(axis);
  const Value moved = move_axis(x, axis, 0);
  const Dim width = product(part(moved.shape(), 1));
  const Value slices = reshape(moved, {count, width});
  Value order = c.graph.map(DType::I32, {count}, [](const Index& i) { return i[0]; });
  for (int64_t column = width.pin(); column-- > 0;) {
    const Value keys = reshape(slice(slices, 1, column, 1), {count});
    order = take(order, 0, argsort(take(keys, 0, order), count, false));
  }
  const Value sorted = take(slices, 0, order);
  const Value differs = reduce(
      c.graph, Reducer::Max, DType::I32, {count}, {width}, [&](const Index& i, const Index& r) {
        return !equal(sorted.at({i[0], r[0]}), sorted.at({i[0] - 1, r[0]}, i[0] > 0));
      });
  count_flags(c, c.graph.map(DType::Bool, {count},
                             [&](const Index& i) { return equal(i[0], 0) | (differs.at(i) > 0); }));
  c.set(kOrder, order);
}

// The permutation that undoes `order`.
Value inverse(Value order) {
  return scatter_whole(
      order.graph(), DType::I32, order.shape(), order.shape(),
      [&](const Index& i) { return Update{{index_at(order, i)}, cast(Type::I32, i[0])}; });
}

void unique(Lowering& c) {
  const auto [x, axis] = input_and_axis(c);
  const Value order = c.measured[kOrder];
  const Value starts = flagged_positions(c);
  const Dim total = starts.size();
  Value firsts = take(order, 0, starts);
  Value counts = c.graph.map(DType::I32, {total}, [&](const Index& i) {
    const Expr has_next = i[0] + 1 < total;
    return select(has_next, starts.at({i[0] + 1}, has_next), order.size()) - starts.at(i);
  });
  const Value ranks = inverse(order);
  Value groups = c.graph.map(DType::I32, ranks.shape(), [&](const Index& i) {
    const Expr rank = index_at(ranks, i);
    return flags_before(c, rank) + cast(Type::I32, flags_from(c, rank) & 1) - 1;
  });
  if (!c.node.flag("sorted", true)) {
    const Value appearance = argsort(firsts, total, false);
    firsts = take(firsts, 0, appearance);
    counts = take(counts, 0, appearance);
    groups = take(inverse(appearance), 0, groups);
  }
  c.outputs = {take(x, axis, firsts), firsts, groups, counts};
}

// The lowest and highest coordinate of each box, as [batch, box, axis, side].
Value box_bounds(Lowering& c) {
  const Value boxes = c.input(0);
  const bool centered = c.node.flag("center_point_box");
  const auto bound = [&](const Index& i) {
    const Expr a = boxes.at({i[0], i[1], i[2]});
    const Expr b = boxes.at({i[0], i[1], i[2] + 2});
    return centered ? select(i[3] > 0, a + b / 2, a - b / 2)
                    : select(i[3] > 0, max(a, b), min(a, b));
  };
  return c.graph.map(DType::F32, {boxes.dim(0), boxes.dim(1), 2, 2}, bound, Placement::Stored);
}

void measure_suppression(Lowering& c) {
  const Value scores = c.input(1);
  require(scores.rank() == 3, "the scores have rank {}, not 3", scores.rank());
  const Dim count = scores.dim(2);
  require_shape(c.input(0), {scores.dim(0), count, 4}, "boxes");
  const Value order = argsort(scores, count, true);
  const Value bounds = box_bounds(c);
  const Expr limit = c.has_input(2) ? clamp(c.scalar(2), 0, count) : Expr(0);
  const Expr threshold = c.has_input(3) ? c.scalar(3) : Expr(0.0F);
  // Stored, so that the kernel reads few enough tensors for any device.
  const Value eligible = c.graph.map(
      DType::I32, scores.shape(),
      [&](const Index& i) {
        return !c.has_input(4) ? Expr(true)
                               : scores.at({i[0], i[1], index_at(order, i)}) > c.scalar(4);
      },
      Placement::Stored);
  const auto overlaps = [&](const Index& row, const Expr& first, const Expr& second) {
    const Expr a = index_at(order, join(row, {first}));
    const Expr b = index_at(order, join(row, {second}));
    Expr shared = 1.0F;
    Expr area_a = 1.0F;
    Expr area_b = 1.0F;
    for (int axis = 0; axis < 2; ++axis) {
      const auto side = [&](const Expr& box, int high) {
        return bounds.at({row[0], box, axis, high});
      };
      shared = shared * max(min(side(a, 1), side(b, 1)) - max(side(a, 0), side(b, 0)), 0.0F);
      area_a = area_a * (side(a, 1) - side(a, 0));
      area_b = area_b * (side(b, 1) - side(b, 0));
    }
    return (shared > 0) & (shared > threshold * (area_a + area_b - shared));
  };
  count_flags(c, suppress(eligible, limit, overlaps));
  c.set(kOrder, order);
}

Value non_max_suppression(Lowering& c) {
  const Value order = c.measured[kOrder];
  const Value positions = flagged_positions(c);
  if (positions.empty()) return fill(c.graph, DType::I64, {0, 3}, 0);
  return c.graph.map(DType::I64, {positions.size(), 3}, [&](const Index& i) {
    const Index at = unflatten(index_at(positions, {i[0]}), order.shape());
    return select(i[1] < 1, at[0], select(i[1] < 2, at[1], index_at(order, at)));
  });
}

void measure_with(Operator& entry, void (*measure)(Lowering&), Measured last) {
  entry.measure = measure;
  entry.measured_count = last + 1;
}

}  // namespace

void add_selection(OperatorTable& t) {
  measure_with(t.add_value("Compress", compress).opsets(1, 28).ports(2).reads("axis"),
               measure_compress, kTotal);
  measure_with(t.add_value("NonMaxSuppression", non_max_suppression)
                   .opsets(1, 11)
                   .ports(5)
                   .reads("center_point_box?"),
               measure_suppression, kOrder);
  measure_with(
      t.add_value("NonZero", non_zero).opsets(1, 13),
      [](Lowering& c) { count_flags(c, c.input(0)); }, kTotal);
  t.add("TopK", top_k).opsets(1, 24).ports(2, 2).reads("axis k largest?").ignores("sorted");
  measure_with(t.add("Unique", unique).opsets(1, 28).ports(1, 4).reads("axis sorted?"),
               measure_unique, kOrder);
}

}  // namespace fuselage::onnx
