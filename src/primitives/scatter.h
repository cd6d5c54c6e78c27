#pragma once

#include "graph/graph.h"

namespace fuselage {

// How an update meets what is there.
enum class Combine : uint8_t { Replace, Add, Multiply, Min, Max };

inline constexpr int kRowVector = 8;

// Updates its node's base, or without one writes every element. Operands: address, value, mask.
struct Scatter : Primitive {
  Scatter(Combine combine, bool distinct_rows) : combine(combine), distinct_rows(distinct_rows) {}
  std::string describe() const override;

  Combine combine;
  bool distinct_rows;  // it replaces whole rows, made of vectors of kRowVector, and none twice
};

struct Update {
  Index coords;  // in range wherever `mask` holds
  Expr value;
  Expr mask = true;
  bool distinct = false;  // whether no other update has these coordinates
};

// `base` with one update applied for each point of `extents`, in no set order.
// 64-bit elements cannot be multiplied.
Value scatter(Value base, const Shape& extents, const std::function<Update(const Index&)>& update,
              Combine combine = Combine::Replace);
// A new tensor, each of whose elements is written by exactly one of the updates.
Value scatter_whole(Graph& graph, DType dtype, const Shape& shape, const Shape& extents,
                    const std::function<Update(const Index&)>& update);

}  // namespace fuselage
