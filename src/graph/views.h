// Rearrangements and elementwise maps. None costs a dispatch unless its result must be stored.
#pragma once

#include "graph/graph.h"

namespace fuselage {

template <typename T>
std::vector<T> join(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Elements `begin` up to `end`; negative positions count from the back.
template <typename T>
std::vector<T> part(const std::vector<T>& list, ptrdiff_t begin, ptrdiff_t end = PTRDIFF_MAX) {
  const auto place = [size = std::ssize(list)](ptrdiff_t at) {
    return at < 0 ? std::max<ptrdiff_t>(at + size, 0) : std::min(at, size);
  };
  return {list.begin() + place(begin), list.begin() + std::max(place(begin), place(end))};
}

// Counts a negative axis from the end, and rejects one out of range.
int normalize_axis(int64_t axis, int rank);
Shape broadcast_shapes(const Shape& a, const Shape& b);
// Rejects `x`, naming it `what`, unless it has, or broadcasts to, `shape`.
void require_shape(Value x, const Shape& shape, std::string_view what);
void require_broadcast(Value x, const Shape& shape, std::string_view what);

Value reshape(Value x, Shape shape);
Value transpose(Value x, const std::vector<int>& permutation);
Value move_axis(Value x, int from, int to);
Value expand(Value x, Shape shape);
Value slice(Value x, int axis, const Dim& start, const Dim& count, const Dim& step = 1);
Value concat(const std::vector<Value>& parts, int axis);
Value place(Value x, Placement placement);
Value fill(Graph& graph, DType dtype, Shape shape, const Expr& value);
// A one-dimensional tensor.
Value list(Graph& graph, DType dtype, const std::vector<Expr>& elements);

// Applies `function` to the broadcast elements of `inputs`.
Value elementwise(DType dtype, const std::vector<Value>& inputs,
                  const std::function<Expr(const std::vector<Expr>&)>& function);

// An Index from data: negative values count from the end, and any outside [-size, size) fail the
// run.
Expr checked_index(Graph& graph, const Expr& value, const Dim& size);

}  // namespace fuselage
