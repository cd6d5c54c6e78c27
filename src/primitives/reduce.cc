#include "primitives/reduce.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "graph/math.h"
#include "graph/views.h"

namespace fuselage {

std::string_view name_of(Reducer reducer) {
  constexpr std::array kNames = {"sum", "product", "max", "min"};
  return kNames.at(static_cast<size_t>(reducer));
}

Expr combine(Reducer reducer, const Expr& a, const Expr& b) {
  if (a.type() == Type::Bool)
    return reducer == Reducer::Sum || reducer == Reducer::Max ? a | b : a & b;
  if (reducer == Reducer::Sum) return a + b;
  if (reducer == Reducer::Product) return a * b;
  return reducer == Reducer::Max ? maximum(a, b) : minimum(a, b);
}

Expr neutral_element(Reducer reducer, DType dtype) {
  if (reducer == Reducer::Max) return lowest_of(dtype);
  if (reducer == Reducer::Min) return highest_of(dtype);
  return Expr::literal(compute_type(dtype), reducer == Reducer::Sum ? 0 : 1);
}

Value reduce(Graph& graph, Reducer reducer, DType dtype, const Shape& shape, const Shape& window,
             const std::function<Expr(const Index&, const Index&)>& body) {
  const Dim length = product(window);
  if (length == 0) return fill(graph, dtype, shape, neutral_element(reducer, dtype));
  require(length <= kMaxElements, "a reduction over {} elements exceeds the limit of {}",
          length.hint(), kMaxElements);
  if (length.is(1)) {
    return graph.map(dtype, shape,
                     [&](const Index& i) { return body(i, Index(window.size(), 0)); });
  }
  const auto rank = std::ssize(shape);
  Operand source(join(shape, window), [&](const Index& i) {
    return cast(compute_type(dtype), body(part(i, 0, rank), part(i, rank)));
  });
  return graph.apply(std::make_shared<Reduction>(reducer), dtype, shape, {std::move(source)});
}

Value reduce_axes(Reducer reducer, Value x, const std::vector<int>& axes,
                  const std::function<Expr(const Expr&)>& each) {
  std::vector<int> reduced;
  Shape shape = x.shape();
  Shape window;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto names = [&](int other) { return normalize_axis(other, x.rank()) == axis; };
    if (std::ranges::count_if(axes, names) == 0) continue;
    reduced.push_back(axis);
    window.push_back(std::exchange(shape[axis], 1));
  }
  const DType dtype = is_float(x.dtype()) ? DType::F32 : x.dtype();
  return reduce(x.graph(), reducer, dtype, shape, window, [&](Index i, const Index& r) {
    for (size_t k = 0; k < reduced.size(); ++k) i[reduced[k]] = r[k];
    return each(x.at(i));
  });
}

Value reduce_ragged(Graph& graph, Reducer reducer, const Shape& shape, const Body& count,
                    int64_t limit, const std::function<Expr(const Index&, const Expr&)>& term) {
  const Operand terms(join(shape, {limit}),
                      [&](const Index& i) { return term(part(i, 0, -1), i.back()); });
  const Operand counts(shape, [&](const Index& i) { return clamp(count(i), 0, limit); });
  return graph.apply(std::make_shared<RaggedReduction>(reducer), DType::F32, shape,
                     {terms, counts});
}

}  // namespace fuselage
