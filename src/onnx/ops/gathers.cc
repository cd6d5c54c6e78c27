// Operators that read at indices given as data.
#include "onnx/lowering.h"

namespace fuselage::onnx {
namespace {

Value gather(Lowering& c) {
  const Value data = c.input(0);
  const Value indices = c.input(1);
  const int axis = normalize_axis(c.node.integer("axis", 0), data.rank());
  require(data.dim(axis) > 0 || indices.empty(), "an index is out of range: the axis is empty");
  const int end = axis + indices.rank();
  const Shape shape =
      join(join(part(data.shape(), 0, axis), indices.shape()), part(data.shape(), axis + 1));
  return c.graph.map(data.dtype(), shape, [&](const Index& i) {
    const Expr picked = checked_index(c.graph, indices.at(part(i, axis, end)), data.dim(axis));
    return data.at(join(join(part(i, 0, axis), {picked}), part(i, end)));
  });
}

Value gather_elements(Lowering& c) {
  const Value data = c.input(0);
  const Value indices = c.input(1);
  const int axis = normalize_axis(c.node.integer("axis", 0), data.rank());
  require(indices.rank() == data.rank(), "data and indices differ in rank");
  require(!data.empty() || indices.empty(), "an index is out of range: the data is empty");
  for (int other = 0; other < data.rank(); ++other) {
    require(other == axis || indices.dim(other) <= data.dim(other),
            "indices are larger than the data along axis {}", other);
  }
  return c.graph.map(data.dtype(), indices.shape(), [&](Index i) {
    i[axis] = checked_index(c.graph, indices.at(i), data.dim(axis));
    return data.at(i);
  });
}

Value gather_nd(Lowering& c) {
  const Value data = c.input(0);
  const Value indices = c.input(1);
  const int64_t batch = c.node.integer("batch_dims", 0);
  const int64_t depth = indices.dim(-1).pin();
  const int lead = indices.rank() - 1;
  require(batch >= 0 && batch <= lead && batch + depth <= data.rank(),
          "the indices address more axes than the data has");
  require(part(data.shape(), 0, batch) == part(indices.shape(), 0, batch),
          "data and indices differ in their batch axes");
  const Shape shape = join(part(indices.shape(), 0, lead), part(data.shape(), batch + depth));
  require(!data.empty() || product(shape) == 0, "an index is out of range: the data is empty");
  return c.graph.map(data.dtype(), shape, [&](const Index& i) {
    Index source = part(i, 0, batch);
    for (int64_t k = 0; k < depth; ++k) {
      source.push_back(checked_index(c.graph, indices.at(join(part(i, 0, lead), {Expr(k)})),
                                     data.shape()[batch + k]));
    }
    return data.at(join(source, part(i, lead)));
  });
}

Value array_feature_extractor(Lowering& c) {
  const Value data = c.input(0);
  const Value indices = c.input(1);
  require(data.dim(-1) > 0, "an index is out of range: the axis is empty");
  const Shape outer = data.rank() == 1 ? Shape{1} : part(data.shape(), 0, -1);
  return c.graph.map(data.dtype(), join(outer, {indices.size()}), [&](Index i) {
    i.back() = checked_index(c.graph, indices.at_flat(i.back()), data.dim(-1));
    return data.at(part(i, -data.rank()));
  });
}

}  // namespace

void add_gathers(OperatorTable& t) {
  t.add_value("ArrayFeatureExtractor", array_feature_extractor, "ai.onnx.ml").ports(2);
  t.add_value("Gather", gather).opsets(1, 13).ports(2).reads("axis");
  t.add_value("GatherElements", gather_elements).opsets(1, 13).ports(2).reads("axis");
  t.add_value("GatherND", gather_nd).opsets(1, 13).ports(2).reads("batch_dims");
}

}  // namespace fuselage::onnx
