// Operators that pad, repeat, mask or shuffle the elements of one tensor.
#include <algorithm>

#include "onnx/lowering.h"

namespace fuselage::onnx {
namespace {

std::vector<int> axes_or_all(const std::optional<std::vector<Dim>>& given, int rank) {
  if (given) return axes_of(*given, rank);
  std::vector<int> axes(rank);
  for (int axis = 0; axis < rank; ++axis) axes[axis] = axis;
  return axes;
}

// Where a position outside [0, size) reads, in any mode but "constant".
Expr fold_into(std::string_view mode, const Expr& position, const Dim& size) {
  if (mode == "wrap") return position % size;
  if (mode == "edge" || size == 1) return clamp(position, 0, size - 1);
  const Dim period = (size - 1) * 2;
  const Expr phase = position % period;
  return min(phase, period - phase);
}

// `before` and `after` have an entry for each of `axes`; negative ones crop.
Value pad_axes(Value x, const std::vector<int>& axes, Shape before, const Shape& after,
               std::string_view mode, const Expr& filler) {
  Shape shape = x.shape();
  for (size_t k = 0; k < axes.size(); ++k) {
    const Dim size = x.dim(axes[k]);
    shape[axes[k]] = size + before[k] + after[k];
    if (mode == "constant") {
      // Larger pads of opposite signs also leave only the filler, but might not fit an Index.
      before[k] = min(max(before[k], -kMaxElements), kMaxElements);
      continue;
    }
    // A pad that is sometimes zero must not count as a crop then, which would cost a plan.
    const auto cropped = [](const Dim& amount) { return amount < 0 ? -amount : 0; };
    const Dim start = cropped(before[k]);
    x = slice(x, axes[k], start, max(size - start - cropped(after[k]), 0));
    before[k] = max(before[k], 0);
  }
  if (x.empty()) {
    require(mode == "constant" || product(shape) == 0, "mode {} cannot pad an empty axis", mode);
    return fill(x.graph(), x.dtype(), shape, filler);
  }
  return x.graph().map(x.dtype(), shape, [&](Index i) {
    Expr inside = true;
    for (size_t k = 0; k < axes.size(); ++k) {
      if (before[k].is(0) && after[k].is(0)) continue;
      Expr& position = i[axes[k]] = i[axes[k]] - before[k];
      if (mode == "constant") {
        inside = inside & in_range(position, x.dim(axes[k]));
      } else {
        position = fold_into(mode, position, x.dim(axes[k]));
      }
    }
    const bool zeros = filler.as_integer() == 0 || filler.as_real() == 0.0;
    return zeros ? x.at(i, inside) : select(inside, x.at(i, inside), filler);
  });
}

Value pad(Lowering& c) {
  const Value x = c.input(0);
  const std::vector<int> axes = axes_or_all(c.integers(3, "axes"), x.rank());
  const Shape pads = c.integers(1, "pads").value_or(Shape());
  require(pads.size() == 2 * axes.size(), "there are {} pads for {} axes", pads.size(),
          axes.size());
  const bool given = c.has_input(2) && !c.input(2).empty();
  const Expr filler = given ? c.scalar(2) : cast(compute_type(x.dtype()), c.node.real("value", 0));
  const auto count = std::ssize(axes);
  return pad_axes(x, axes, part(pads, 0, count), part(pads, count), c.node.text("mode", "constant"),
                  filler);
}

Value center_crop_pad(Lowering& c) {
  const Value x = c.input(0);
  const std::vector<int> axes = axes_or_all(c.integers(2, "axes"), x.rank());
  const Shape sizes = c.integers(1);
  require(sizes.size() == axes.size(), "there are {} sizes for {} axes", sizes.size(), axes.size());
  Shape before;
  Shape after;
  for (size_t k = 0; k < axes.size(); ++k) {
    const Dim growth = sizes[k] - x.dim(axes[k]);
    before.push_back((growth + 1 - at_least(growth, 0)) / 2);  // rounds toward zero
    after.push_back(growth - before.back());
  }
  return pad_axes(x, axes, before, after, "constant", 0);
}

Value tile(Lowering& c) {
  const Value x = c.input(0);
  Shape shape = c.integers(1);
  require(std::ssize(shape) == x.rank(), "there are {} repeats for {} axes", shape.size(),
          x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis] = shape[axis] * x.dim(axis);
  if (x.empty()) return fill(c.graph, x.dtype(), shape, 0);
  return c.graph.map(x.dtype(), shape, [&](Index i) {
    for (int axis = 0; axis < x.rank(); ++axis) i[axis] = i[axis] % x.dim(axis);
    return x.at(i);
  });
}

Value trilu(Lowering& c) {
  const Value x = c.input(0);
  require(x.rank() >= 2, "the input has rank {}, not 2 or more", x.rank());
  const Expr k = c.has_input(1) ? cast(Type::Index, clamp(c.scalar(1), -x.dim(-2), x.dim(-1))) : 0;
  return c.graph.map(x.dtype(), x.shape(), [&](const Index& i) {
    const Expr diagonal = i.back() - i[i.size() - 2];
    return x.at(i, c.node.flag("upper", true) ? diagonal >= k : diagonal <= k);
  });
}

Value eye_like(Lowering& c) {
  const Value x = c.input(0);
  require(x.rank() == 2, "the input has rank {}, not 2", x.rank());
  const int64_t k = std::clamp(c.node.integer("k", 0), -kMaxElements, kMaxElements);
  return c.graph.map(c.output_type(), x.shape(),
                     [&](const Index& i) { return equal(i[1] - i[0], k); });
}

Value one_hot(Lowering& c) {
  const Value indices = c.input(0);
  const Value values = c.input(2);
  require(c.input(1).size() == 1 && values.size() == 2,
          "depth must have one element, and values two");
  const Dim depth =
      c.host.integers(elementwise(DType::I64, {c.input(1)}, [](const auto& x) { return x[0]; }))[0];
  require(depth > 0, "the depth is {}, not positive", depth.hint());
  const int axis = normalize_axis(c.node.integer("axis", -1), indices.rank() + 1);
  Shape shape = indices.shape();
  shape.insert(shape.begin() + axis, depth);
  return c.graph.map(values.dtype(), shape, [&](const Index& i) {
    const Expr index = cast(Type::I64, indices.at(join(part(i, 0, axis), part(i, axis + 1))));
    const Expr hot = equal(index, i[axis]) | equal(index, i[axis] - depth);
    return select(hot, values.at_flat(1), values.at_flat(0));
  });
}

int64_t block_size(Lowering& c) {
  const int64_t block = c.node.integer("blocksize");
  require(c.input(0).rank() == 4, "the input has rank {}, not 4", c.input(0).rank());
  require(block > 0 && block < 32768, "the block size is {}", block);
  return block;
}

Value depth_to_space(Lowering& c) {
  const Value x = c.input(0);
  const int64_t block = block_size(c);
  require(x.dim(1) % (block * block) == 0, "{} channels do not fill blocks of {} by {}",
          x.dim(1).hint(), block, block);
  const Dim channels = x.dim(1) / (block * block);
  const bool depth_first = c.node.text("mode", "DCR") == "DCR";
  const Shape shape = {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block};
  return c.graph.map(x.dtype(), shape, [&](const Index& i) {
    const Expr cell = i[2] % block * block + i[3] % block;
    const Expr channel = depth_first ? cell * channels + i[1] : i[1] * (block * block) + cell;
    return x.at({i[0], channel, i[2] / block, i[3] / block});
  });
}

Value space_to_depth(Lowering& c) {
  const Value x = c.input(0);
  const int64_t block = block_size(c);
  require(x.dim(2) % block == 0 && x.dim(3) % block == 0,
          "shape {} does not divide into blocks of {}", text_of(x.shape()), block);
  const Dim height = x.dim(2) / block;
  const Dim width = x.dim(3) / block;
  const Value cells = reshape(x, {x.dim(0), x.dim(1), height, block, width, block});
  const bool depth_first = c.node.text("mode", "DCR") == "DCR";
  return reshape(
      transpose(cells, depth_first ? std::vector{0, 3, 5, 1, 2, 4} : std::vector{0, 1, 3, 5, 2, 4}),
      {x.dim(0), x.dim(1) * block * block, height, width});
}

Value reverse_sequence(Lowering& c) {
  const Value x = c.input(0);
  const int batch = normalize_axis(c.node.integer("batch_axis", 1), x.rank());
  const int time = normalize_axis(c.node.integer("time_axis", 0), x.rank());
  require(batch != time, "the batch and time axes are the same");
  require_shape(c.input(1), {x.dim(batch)}, "sequence_lens");
  return c.graph.map(x.dtype(), x.shape(), [&](Index i) {
    const Expr given = c.input(1).at({i[batch]});
    const Expr length = check(clamp(cast(Type::Index, given), 0, x.dim(time)),
                              in_range(given, x.dim(time) + 1), c.graph.origin());
    i[time] = select(i[time] < length, length - 1 - i[time], i[time]);
    return x.at(i);
  });
}

}  // namespace

void add_rearrange(OperatorTable& t) {
  t.add_value("CenterCropPad", center_crop_pad).opsets(1, 18).ports(2).reads("axes");
  t.add_value("DepthToSpace", depth_to_space).opsets(1, 28).reads("blocksize mode=DCR|CRD");
  t.add_value("EyeLike", eye_like).opsets(1, 22).reads("k").ignores("dtype").shapes_only = true;
  t.add_value("OneHot", one_hot).opsets(1, 28).ports(3).reads("axis");
  t.add_value("Pad", pad)
      .opsets(2, 25)
      .low_bits()
      .ports(4)
      .reads("axes mode=constant|reflect|edge|wrap pads value");
  t.add_value("ReverseSequence", reverse_sequence)
      .opsets(1, 28)
      .ports(2)
      .reads("batch_axis time_axis");
  t.add_value("SpaceToDepth", space_to_depth).opsets(1, 28).reads("blocksize mode=DCR|CRD");
  t.add_value("Tile", tile).opsets(6, 13).ports(2);
  t.add_value("Trilu", trilu).opsets(1, 14).ports(2).reads("upper?");
}

}  // namespace fuselage::onnx
