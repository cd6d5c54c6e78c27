// Operators that write at indices given as data.
#include "onnx/lowering.h"
#include "primitives/scatter.h"

namespace fuselage::onnx {
namespace {

Combine reduction_of(const Node& node) {
  const std::string name = node.text("reduction", "none");
  if (name == "add") return Combine::Add;
  if (name == "mul") return Combine::Multiply;
  if (name == "min") return Combine::Min;
  if (name == "max") return Combine::Max;
  return Combine::Replace;
}

Reason needs_wide_atomics(const Node& node) {
  if (reduction_of(node) != Combine::Multiply || bit_width(node.outputs.at(0).dtype) < 64)
    return {};
  return "multiplying into 64-bit elements needs atomics that WebGPU lacks";
}

// Sums and products of 16-bit floats accumulate in f32.
Value accumulator(Lowering& c) {
  const Combine combine = reduction_of(c.node);
  const bool accumulates = combine == Combine::Add || combine == Combine::Multiply;
  if (!accumulates || !is_float(c.output_type())) return c.input(0);
  return elementwise(DType::F32, {c.input(0)}, [](const auto& x) { return x[0]; });
}

Value scatter_elements(Lowering& c) {
  const Value data = accumulator(c);
  const Value indices = c.input(1);
  const Value updates = c.input(2);
  const int axis = normalize_axis(c.node.integer("axis", 0), data.rank());
  require(indices.rank() == data.rank(), "data and indices differ in rank");
  require_shape(updates, indices.shape(), "updates");
  require(!data.empty() || indices.empty(), "an index is out of range: the data is empty");
  for (int other = 0; other < data.rank(); ++other) {
    require(other == axis || indices.dim(other) <= data.dim(other),
            "indices are larger than the data along axis {}", other);
  }
  const auto update = [&](const Index& i) {
    Index target = i;
    target[axis] = checked_index(c.graph, indices.at(i), data.dim(axis));
    return Update{target, updates.at(i)};
  };
  return scatter(data, indices.shape(), update, reduction_of(c.node));
}

Value scatter_nd(Lowering& c) {
  const Value data = accumulator(c);
  const Value indices = c.input(1);
  const Value updates = c.input(2);
  const int64_t depth = indices.dim(-1).pin();
  const int lead = indices.rank() - 1;
  require(depth <= data.rank(), "the indices address more axes than the data has");
  require_shape(updates, join(part(indices.shape(), 0, lead), part(data.shape(), depth)),
                "updates");
  require(!data.empty() || updates.empty(), "an index is out of range: the data is empty");
  const auto update = [&](const Index& i) {
    Index target;
    for (int64_t k = 0; k < depth; ++k) {
      target.push_back(
          checked_index(c.graph, indices.at(join(part(i, 0, lead), {Expr(k)})), data.shape()[k]));
    }
    return Update{join(target, part(i, lead)), updates.at(i)};
  };
  return scatter(data, updates.shape(), update, reduction_of(c.node));
}

Value tensor_scatter(Lowering& c) {
  const Value cache = c.input(0);
  const Value update = c.input(1);
  const int axis = normalize_axis(c.node.integer("axis", -2), cache.rank());
  const std::string mode = c.node.text("mode", "linear");
  require(axis > 0, "the sequence axis cannot be the batch axis");
  const Dim capacity = cache.dim(axis);
  Shape shape = cache.shape();
  shape[axis] = update.dim(axis);
  require_shape(update, shape, "update");
  require(shape[axis] <= capacity, "the update is longer than the cache");
  if (c.has_input(2)) require_shape(c.input(2), {cache.dim(0)}, "write_indices");
  return scatter(cache, shape, [&](const Index& i) {
    const Expr given = c.has_input(2) ? c.input(2).at({i[0]}) : Expr(0);
    const bool wraps = mode == "circular";
    const Expr valid = wraps ? given >= 0 : in_range(given, capacity - shape[axis] + 1);
    const Expr start = cast(Type::Index, wraps ? given % capacity : given);
    Index target = i;
    target[axis] = wraps ? (start + i[axis]) % capacity : start + i[axis];
    return Update{target, update.at(i), check(valid, valid, c.graph.origin())};
  });
}

}  // namespace

void add_scatters(OperatorTable& t) {
  t.add_value("Scatter", scatter_elements)
      .opsets(1, 11)
      .ports(3)
      .reads("axis reduction=none|add|mul|min|max");
  t.add_value("ScatterElements", scatter_elements)
      .opsets(1, 18)
      .ports(3)
      .reads("axis reduction=none|add|mul|min|max")
      .decline = needs_wide_atomics;
  t.add_value("ScatterND", scatter_nd)
      .opsets(1, 18)
      .ports(3)
      .reads("reduction=none|add|mul|min|max")
      .decline = needs_wide_atomics;
  t.add_value("TensorScatter", tensor_scatter)
      .opsets(1, 24)
      .low_bits()
      .ports(3)
      .reads("axis mode=linear|circular");
}

}  // namespace fuselage::onnx
