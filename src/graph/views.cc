#include "graph/views.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace fuselage {
namespace {

// Within WebGPU's minimum of 8 storage buffers, with room for the output.
constexpr size_t kMaxConcatParts = 6;

}  // namespace

int normalize_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim& x = a[a.size() - back];
    const Dim& y = b[b.size() - back];
    Dim& dim = result[result.size() - back];
    if (x.is(1) || y.is(1)) {
      dim = x.is(1) ? y : x;
    } else if (x == y) {
      dim = x.nesting() < y.nesting() ? x : y;
    } else if (x == 1 || y == 1) {
      dim = x == 1 ? y : x;
    } else {
      fail(ErrorKind::InvalidArgument, "shapes {} and {} do not broadcast", text_of(a), text_of(b));
    }
  }
  return result;
}

void require_shape(Value x, const Shape& shape, std::string_view what) {
  if (x.shape() != shape) {
    fail(ErrorKind::InvalidArgument, "{} has shape {}, not {}", what, text_of(x.shape()),
         text_of(shape));
  }
}

void require_broadcast(Value x, const Shape& shape, std::string_view what) {
  if (broadcast_shapes(x.shape(), shape) != shape) {
    fail(ErrorKind::InvalidArgument, "{} has shape {}, which does not broadcast to {}", what,
         text_of(x.shape()), text_of(shape));
  }
}

Value reshape(Value x, Shape shape) {
  if (product(shape) != x.size()) {
    fail(ErrorKind::InvalidArgument, "cannot reshape {} to {}", text_of(x.shape()), text_of(shape));
  }
  return x.graph().map(x.dtype(), shape,
                       [&](const Index& i) { return x.at_flat(flatten(i, shape)); });
}

Value transpose(Value x, const std::vector<int>& permutation) {
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  require(std::ranges::is_permutation(permutation, axes), "perm is not a permutation of {} axes",
          x.rank());
  Shape shape;
  for (const int axis : permutation) shape.push_back(x.dim(axis));
  return x.graph().map(x.dtype(), shape, [&](const Index& i) {
    Index source(i.size());
    for (size_t axis = 0; axis < i.size(); ++axis) source[permutation[axis]] = i[axis];
    return x.at(source);
  });
}

Value move_axis(Value x, int from, int to) {
  from = normalize_axis(from, x.rank());
  std::vector<int> permutation(x.rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + normalize_axis(to, x.rank()), from);
  return transpose(x, permutation);
}

Value expand(Value x, Shape shape) {
  require_broadcast(x, shape, "the input");
  return x.graph().map(x.dtype(), std::move(shape),
                       [&](const Index& i) { return x.broadcast_at(i); });
}

Value slice(Value x, int axis, const Dim& start, const Dim& count, const Dim& step) {
  axis = normalize_axis(axis, x.rank());
  const Dim last = start + (count - 1) * step;
  require(count == 0 || (start >= 0 && last >= 0 && start < x.dim(axis) && last < x.dim(axis)),
          "a slice reaches outside an axis of size {}", x.dim(axis).hint());
  Shape shape = x.shape();
  shape[axis] = count;
  return x.graph().map(x.dtype(), shape, [&](Index i) {
    i[axis] = i[axis] * step + start;
    return x.at(i);
  });
}

Value concat(const std::vector<Value>& parts, int axis) {
  const Value first = parts.at(0);
  axis = normalize_axis(axis, first.rank());
  if (parts.size() > kMaxConcatParts) {
    std::vector<Value> groups;
    const auto step = static_cast<ptrdiff_t>(kMaxConcatParts);
    for (ptrdiff_t at = 0; at < std::ssize(parts); at += step) {
      groups.push_back(concat(part(parts, at, at + step), axis));
    }
    return concat(groups, axis);
  }
  Shape shape = first.shape();
  Dim length = 0;
  for (const Value piece : parts) {
    if (piece.rank() == first.rank()) shape[axis] = piece.dim(axis);
    require_shape(piece, shape, "a part");
    length = length + shape[axis];
  }
  shape[axis] = length;
  return first.graph().map(first.dtype(), shape, [&](const Index& i) {
    Expr result;
    Dim start = 0;
    for (const Value piece : parts) {
      if (piece.empty()) continue;
      Index source = i;
      source[axis] = i[axis] - start;
      const Expr element = piece.at(source, in_range(source[axis], piece.dim(axis)));
      result = result.defined() ? select(source[axis] >= 0, element, result) : element;
      start = start + piece.dim(axis);
    }
    return result.defined() ? result : Expr(0);
  });
}

Value place(Value x, Placement placement) {
  const bool in_memory = x->kind == Node::Kind::Input || x->kind == Node::Kind::Constant;
  if (in_memory) return x;
  return x.graph().map(x.dtype(), x.shape(), [&](const Index& i) { return x.at(i); }, placement);
}

Value fill(Graph& graph, DType dtype, Shape shape, const Expr& value) {
  return graph.map(dtype, std::move(shape), [&](const Index&) { return value; });
}

Value list(Graph& graph, DType dtype, const std::vector<Expr>& elements) {
  const Type type = compute_type(dtype);
  return graph.map(dtype, {elements.size()}, [&](const Index& i) {
    Expr result = elements.empty() ? zero(type) : cast(type, elements[0]);
    for (size_t at = 1; at < elements.size(); ++at) {
      result = select(i[0] >= at, cast(type, elements[at]), result);
    }
    return result;
  });
}

Value elementwise(DType dtype, const std::vector<Value>& inputs,
                  const std::function<Expr(const std::vector<Expr>&)>& function) {
  Shape shape;
  for (const Value input : inputs) shape = broadcast_shapes(shape, input.shape());
  return inputs.at(0).graph().map(dtype, shape, [&](const Index& i) {
    std::vector<Expr> elements;
    for (const Value input : inputs) elements.push_back(input.broadcast_at(i));
    return function(elements);
  });
}

Expr checked_index(Graph& graph, const Expr& value, const Dim& size) {
  if (const auto known = value.as_integer();
      known && *known > -kMaxElements && *known < kMaxElements) {
    const Dim position = *known < 0 ? size + *known : *known;
    if (position.surely_non_negative() && (size - position - 1).surely_non_negative())
      return position;
  }
  const Expr index = cast(Type::Index, value);
  const Expr safe = clamp(select(index < 0, index + size, index), 0, size - 1);
  return check(safe, (value >= -size) & (value < size), graph.origin());
}

}  // namespace fuselage
