#pragma once

#include "graph/graph.h"

namespace fuselage {

// On bools, Sum and Max are "any", Product and Min "all". Max and Min keep NaNs.
enum class Reducer : uint8_t { Sum, Product, Max, Min };

Expr combine(Reducer reducer, const Expr& a, const Expr& b);
Expr neutral_element(Reducer reducer, DType dtype);

std::string_view name_of(Reducer reducer);

// Operand 0 spans the output's axes, then the window's.
struct Reduction : Primitive {
  explicit Reduction(Reducer reducer) : reducer(reducer) {}
  std::string describe() const override { return "reduce " + std::string(name_of(reducer)); }

  Reducer reducer;
};

// Operands: the term, over the output's axes and then the steps; the count of steps.
struct RaggedReduction : Primitive {
  explicit RaggedReduction(Reducer reducer) : reducer(reducer) {}
  std::string describe() const override { return "ragged reduce " + std::string(name_of(reducer)); }

  Reducer reducer;
};

// For each point `i` of `shape`, combines `body(i, r)` over the points `r` of `window`.
// Serves pooling, depthwise convolution and matrix-vector products as well as plain reductions.
Value reduce(Graph& graph, Reducer reducer, DType dtype, const Shape& shape, const Shape& window,
             const std::function<Expr(const Index& i, const Index& r)>& body);

// Reduces `axes` of `x` to size 1, after applying `each` to its elements. The result is f32 for
// any float, so that a sum cannot overflow before it is scaled.
Value reduce_axes(Reducer reducer, Value x, const std::vector<int>& axes,
                  const std::function<Expr(const Expr&)>& each = std::identity());

// For each point `i` of `shape`, combines `term(i, step)` over `count(i)` steps, in f32. The count
// may come from data; it is cut off at `limit`.
Value reduce_ragged(Graph& graph, Reducer reducer, const Shape& shape, const Body& count,
                    int64_t limit, const std::function<Expr(const Index&, const Expr& step)>& term);

}  // namespace fuselage
