#pragma once

#include "kernels/reduce/reduce.h"

namespace fuselage {

// For each point `i` of `shape`, combines `term(i, step)` over `count(i)` steps, in f32. The count
// may come from data; it is cut off at `limit`.
Value reduce_ragged(Graph& graph, Reducer reducer, const Shape& shape, const Body& count,
                    int64_t limit, const std::function<Expr(const Index&, const Expr& step)>& term);

}  // namespace fuselage
