// Operators that report, make or rearrange shapes.
#include <algorithm>

#include "onnx/lowering.h"

namespace fuselage::onnx {
namespace {

// A tensor that is never stored can have more elements than an Index counts.
Expr size_as_data(const Dim& size) {
  return size <= INT32_MAX ? Expr(size) : Expr::literal(Type::I64, size.pin());
}

// Such a tensor can change its shape only where no coordinate is cut from a position that large.
Value checked_reshape(Value x, const Shape& shape) {
  const Value result = reshape(x, shape);
  if (result->kind != fuselage::Node::Kind::Map || result.size() <= kMaxElements) return result;
  visit(result->operands[0].body, [&](const Expr& part) {
    if (part.type() != Type::Index || (part->op != Op::Div && part->op != Op::Mod)) return;
    const std::optional<Dim>& highest = part->args[0]->highest;
    require(highest && *highest <= INT32_MAX,
            "a tensor of shape {} has more than the limit of {} elements", text_of(shape),
            kMaxElements);
  });
  return result;
}

Value shape(Lowering& c) {
  const Shape dims =
      part(c.input(0).shape(), c.node.integer("start", 0), c.node.integer("end", PTRDIFF_MAX));
  std::vector<Expr> sizes;
  for (const Dim& dim : dims) sizes.push_back(size_as_data(dim));
  return list(c.graph, DType::I64, sizes);
}

Value reshape_to(Lowering& c) {
  const Value x = c.input(0);
  Shape target = c.integers(1);
  Dim* inferred = nullptr;
  for (size_t axis = 0; axis < target.size(); ++axis) {
    if (target[axis] > 0) continue;
    if (target[axis] == 0) {
      target[axis] = c.node.flag("allowzero") ? 0 : x.dim(static_cast<int>(axis));
      continue;
    }
    require(target[axis] == -1 && inferred == nullptr,
            "a shape may have one -1 and no other negative size");
    inferred = &(target[axis] = 1);
  }
  if (inferred != nullptr) *inferred = x.size() / product(target);
  return checked_reshape(x, target);
}

Value flatten_at(Lowering& c) {
  const Value x = c.input(0);
  const int64_t given = c.node.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : normalize_axis(given, x.rank());
  return checked_reshape(x, {product(part(x.shape(), 0, axis)), product(part(x.shape(), axis))});
}

Value squeeze(Lowering& c) {
  const Value x = c.input(0);
  const std::vector<int> axes = axes_of(c.integers(1, "axes").value_or(Shape()), x.rank());
  Shape kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool named = std::ranges::count(axes, axis) != 0;
    require(!named || x.dim(axis) == 1, "axis {} has size {}, not 1", axis, x.dim(axis).hint());
    if (!named && !(axes.empty() && x.dim(axis) == 1)) kept.push_back(x.dim(axis));
  }
  return reshape(x, kept);
}

Value unsqueeze(Lowering& c) {
  Shape dims = c.input(0).shape();
  const std::vector<Dim> given = c.integers(1, "axes").value_or(Shape());
  std::vector<int> axes = axes_of(given, static_cast<int>(dims.size() + given.size()));
  std::ranges::sort(axes);
  for (const int axis : axes) dims.insert(dims.begin() + axis, 1);
  return reshape(c.input(0), dims);
}

Value transpose_by(Lowering& c) {
  const Value x = c.input(0);
  std::vector<int> permutation;
  for (const int64_t axis : c.node.integers("perm"))
    permutation.push_back(normalize_axis(axis, x.rank()));
  for (int axis = c.node.has("perm") ? 0 : x.rank(); axis-- > 0;) permutation.push_back(axis);
  return transpose(x, permutation);
}

Value slice_by(Lowering& c) {
  Value x = c.input(0);
  const Shape starts = c.integers(1, "starts").value_or(Shape());
  const Shape ends = c.integers(2, "ends").value_or(Shape());
  Shape leading;
  for (size_t axis = 0; axis < starts.size(); ++axis) leading.emplace_back(axis);
  const std::vector<int> axes = axes_of(c.integers(3, "axes").value_or(leading), x.rank());
  const Shape steps = c.integers(4, "steps").value_or(Shape(starts.size(), 1));
  require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "starts, ends, axes and steps differ in length");
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim size = x.dim(axes[i]);
    const int64_t step = std::clamp<int64_t>(steps[i].pin(), -kMaxElements, kMaxElements);
    require(step != 0, "a step is 0");
    const auto bound = [&](const Dim& given, const Dim& low) {
      if (given < -size) return low;
      return min(given < 0 ? given + size : given, step > 0 ? size : size - 1);
    };
    const Dim start = bound(starts[i], 0);
    // To the CPU provider the highest limits mean "to the end", whichever way the step goes.
    const bool to_front = step < 0 && (ends[i] == INT32_MAX || ends[i] == INT64_MAX);
    const Dim end = to_front ? -1 : bound(ends[i], step > 0 ? 0 : -1);
    const Dim span = max(step > 0 ? end - start : start - end, 0);
    x = slice(x, axes[i], start, size == 0 ? 0 : ceil_div(span, std::abs(step)), step);
  }
  return x;
}

void split(Lowering& c) {
  const Value x = c.input(0);
  const int axis = normalize_axis(c.node.integer("axis", 0), x.rank());
  const size_t count = c.node.outputs.size();
  Shape sizes = c.integers(1, "split").value_or(Shape());
  if (sizes.empty()) {
    sizes.assign(count, ceil_div(x.dim(axis), count));
    sizes.back() = x.dim(axis) - sizes[0] * (count - 1);
  }
  require(sizes.size() == count, "there are {} sizes for {} outputs", sizes.size(), count);
  Dim start = 0;
  for (size_t i = 0; i < count; ++i) {
    c.set(i, slice(x, axis, start, sizes[i]));
    start = start + sizes[i];
  }
  require(start == x.dim(axis), "the sizes add up to {}, not {}", start.hint(), x.dim(axis).hint());
}

Value constant_of_shape(Lowering& c) {
  const std::shared_ptr<Weight> value = c.node.tensor("value");
  return fill(c.graph, c.output_type(), c.integers(0),
              value ? constant_of(c.graph, *value).at_flat(0) : Expr(0));
}

Value range(Lowering& c) {
  const Expr start = c.scalar(0);
  const Expr delta = c.scalar(2);
  Dim count;
  if (is_float(c.output_type())) {
    const Dim span =
        c.float_bits(elementwise(DType::F32, {c.input(1), c.input(0)}, [](const auto& x) {
           return x[0] - x[1];
         })).at(0);
    const Dim step = c.float_bits(c.input(2)).at(0);
    require(step != 0, "the step is 0");
    count = apply(SizeFunction::CeilQuotient, span, step);
    require(count <= kMaxElements, "the range has too many elements");
  } else {
    const Dim step = c.integers(2).at(0);
    require(step != 0, "the step is 0");
    count = -((c.integers(0).at(0) - c.integers(1).at(0)) / step);
  }
  return c.graph.map(c.output_type(), {max(count, 0)},
                     [&](const Index& i) { return start + cast(start.type(), i[0]) * delta; });
}

}  // namespace

void add_shapes(OperatorTable& t) {
  t.add_value("Concat",
              [](Lowering& c) {
                for (size_t i = 0; i < c.inputs.size(); ++i) c.input(i);
                return concat(c.inputs, normalize_axis(c.node.integer("axis"), c.input(0).rank()));
              })
      .opsets(1, 13)
      .ports(kAnyNumber)
      .reads("axis");
  t.add_value("ConstantOfShape", constant_of_shape).opsets(1, 25).low_bits().reads("value");
  t.add_value("Expand",
              [](Lowering& c) {
                return expand(c.input(0), broadcast_shapes(c.input(0).shape(), c.integers(1)));
              })
      .opsets(1, 13)
      .ports(2);
  t.add_value("Flatten", flatten_at).opsets(1, 25).low_bits().reads("axis");
  t.add_value("Identity", [](Lowering& c) { return c.input(0); }).opsets(1, 25).low_bits();
  // Values of an optional type are declined, so here an input is either a tensor or left out.
  t.add_value("OptionalGetElement", [](Lowering& c) { return c.input(0); })
      .opsets(1, 28)
      .low_bits();
  t.add_value("OptionalHasElement",
              [](Lowering& c) { return fill(c.graph, DType::Bool, {}, c.has_input(0)); })
      .opsets(1, 28)
      .shapes_only = true;
  t.add_value("Range", range).opsets(1, 27).ports(3).ignores("stash_type=1");
  t.add_value("Reshape", reshape_to).opsets(5, 25).low_bits().ports(2).reads("allowzero?");
  t.add_value("Shape", shape).opsets(1, 25).reads("end start").shapes_only = true;
  t.add_value(
       "Size",
       [](Lowering& c) { return fill(c.graph, DType::I64, {}, size_as_data(c.input(0).size())); })
      .opsets(1, 25)
      .shapes_only = true;
  t.add_value("Slice", slice_by).opsets(1, 13).ports(5).reads("axes ends starts steps");
  t.add("Split", split)
      .opsets(1, 18)
      .ports(2, kAnyNumber)
      .reads("axis split")
      .ignores("num_outputs");
  t.add_value("Squeeze", squeeze).opsets(1, 25).low_bits().ports(2).reads("axes");
  t.add_value("Transpose", transpose_by).opsets(1, 25).low_bits().reads("perm");
  t.add_value("Unsqueeze", unsqueeze).opsets(1, 25).low_bits().ports(2).reads("axes");
}

}  // namespace fuselage::onnx
