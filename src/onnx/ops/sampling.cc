// Operators that read an image at places given by data.
#include "onnx/ops/window.h"
#include "primitives/product.h"
#include "primitives/reduce.h"

namespace fuselage::onnx {
namespace {

constexpr float kFarAway = 1 << 29;
constexpr int64_t kMaxBinSamples = 4096;  // along one axis

struct Tap {
  Expr index;
  Expr weight;
};
using Taps = std::vector<Tap>;

// Clamped as an integer too, since a NaN may convert to anything.
Expr to_index(const Expr& whole) {
  return clamp(cast(Type::Index, clamp(whole, -kFarAway, kFarAway)), -(1 << 29), 1 << 29);
}

Taps linear_taps(const Expr& x) {
  const Expr first = to_index(floor(x));
  const Expr t = x - floor(x);
  return {{first, 1.0F - t}, {first + 1, t}};
}

Taps cubic_taps(const Expr& x) {
  constexpr float kA = -0.75F;
  const auto near = [](const Expr& d) { return (d * (kA + 2) - (kA + 3)) * d * d + 1; };
  const auto far = [](const Expr& d) { return (((d - 5) * d + 8) * d - 4) * kA; };
  const Expr first = to_index(floor(x));
  const Expr t = x - floor(x);
  return {{first - 1, far(t + 1)},
          {first, near(t)},
          {first + 1, near(1.0F - t)},
          {first + 2, far(2.0F - t)}};
}

// Combines the weighted taps of the axes after `leading`. Taps outside the image give zero.
Expr sample(Value x, const Index& leading, std::span<const Taps> axes,
            Reducer reducer = Reducer::Sum, const Expr& inside = true) {
  if (axes.empty()) return cast(Type::F32, x.at(leading, inside));
  const Dim& size = x.dim(static_cast<int>(leading.size()));
  Expr total;
  for (const auto& [index, weight] : axes.front()) {
    const Expr term = weight * sample(x, join(leading, {index}), axes.subspan(1), reducer,
                                      inside & in_range(index, size));
    total = total.defined() ? combine(reducer, total, term) : term;
  }
  return total;
}

struct GridSettings {
  explicit GridSettings(const Node& node)
      : mode(node.text("mode", "linear")),
        padding(node.text("padding_mode", "zeros")),
        corners(node.flag("align_corners")) {
    if (mode.starts_with("bi")) mode.erase(0, 2);
  }

  Expr pad(const Expr& index, const Dim& size) const {
    if (padding == "zeros") return index;
    if (padding == "border" || size == 1) return clamp(index, 0, size - 1);
    const Dim period = (corners ? size - 1 : size) * 2;
    return min(index % period, period - (corners ? 0 : 1) - index % period);
  }

  // `place` runs from -1 to 1 across the image.
  Taps taps(const Expr& place, const Dim& size) const {
    const Expr x = corners ? (place + 1) * 0.5F * (size - 1) : ((place + 1) * size - 1) * 0.5F;
    Taps result = mode == "nearest" ? Taps{{to_index(round(x)), 1.0F}}
                  : mode == "cubic" ? cubic_taps(x)
                                    : linear_taps(x);
    for (Tap& tap : result) tap.index = pad(tap.index, size);
    return result;
  }

  std::string mode;
  std::string padding;
  bool corners;
};

Value grid_sample(Lowering& c) {
  const GridSettings settings(c.node);
  const Value x = c.input(0);
  const Value grid = c.input(1);
  const int rank = x.rank() - 2;
  require(rank > 0 && grid.rank() == x.rank() && grid.dim(0) == x.dim(0) && grid.dim(-1) == rank,
          "a grid of shape {} does not fit an input of shape {}", text_of(grid.shape()),
          text_of(x.shape()));
  const Shape shape = join(part(x.shape(), 0, 2), part(grid.shape(), 1, -1));
  if (x.empty()) return fill(c.graph, x.dtype(), shape, 0);
  return c.graph.map(x.dtype(), shape, [&](const Index& i) {
    std::vector<Taps> axes;
    Index nearest = part(i, 0, 2);
    Expr inside = true;
    for (int axis = 0; axis < rank; ++axis) {
      const Expr place = grid.at(join(join({i[0]}, part(i, 2)), {rank - 1 - axis}));
      nearest.push_back(axes.emplace_back(settings.taps(place, x.dim(axis + 2)))[0].index);
      inside = inside & in_range(nearest.back(), x.dim(axis + 2));
    }
    return settings.mode == "nearest" ? x.at(nearest, inside) : sample(x, part(i, 0, 2), axes);
  });
}

Value affine_grid(Lowering& c) {
  const Value theta = c.input(0);
  const Shape size = c.integers(1);
  require(size.size() == 4 || size.size() == 5, "size must have 4 or 5 values");
  const Shape image = part(size, 2);
  const size_t rank = image.size();
  require_shape(theta, {size[0], rank, rank + 1}, "theta");
  const bool corners = c.node.flag("align_corners");
  return c.graph.map(theta.dtype(), join(join({size[0]}, image), {rank}), [&](const Index& i) {
    Expr sum = theta.at({i[0], i.back(), rank});
    for (size_t axis = 0; axis < rank; ++axis) {
      const Expr twice = cast(Type::F32, i[axis + 1] * 2 + (corners ? 0 : 1));
      const Expr place = twice / (corners ? max(image[axis] - 1, 1) : image[axis]) - 1;
      sum = sum + theta.at({i[0], i.back(), rank - 1 - axis}) * place;
    }
    return sum;
  });
}

Value roi_align(Lowering& c) {
  const Value x = c.input(0);
  const Value rois = c.input(1);
  require(x.rank() == 4, "the input must have rank 4");
  require_shape(rois, {rois.dim(0), 4}, "rois");
  require_shape(c.input(2), {rois.dim(0)}, "batch_indices");
  const Shape bins = {c.node.integer("output_height", 1), c.node.integer("output_width", 1)};
  const Shape shape = join({rois.dim(0), x.dim(1)}, bins);
  const int64_t ratio = c.node.integer("sampling_ratio", 0);
  const float scale = c.node.real("spatial_scale", 1);
  const bool half_pixel = c.node.version >= 16 && c.node.text("coordinate_transformation_mode",
                                                              "half_pixel") == "half_pixel";
  const Reducer reducer = c.node.text("mode", "avg") == "max" ? Reducer::Max : Reducer::Sum;

  const auto edge = [&](const Index& i, int column) {
    return rois.at({i[0], column}) * scale - (half_pixel ? 0.5F : 0.0F);
  };
  const auto extent = [&](const Index& i, int axis) {
    const Expr length = edge(i, 3 - axis) - edge(i, 1 - axis);
    return half_pixel ? length : max(length, 1.0F);
  };
  const auto samples = [&](const Index& i, int axis) {
    if (ratio > 0) return Expr::literal(Type::I32, ratio);
    // The product settles the case in which the GPU's quotient is just above a whole number.
    const Expr whole = round(extent(i, axis) / bins[axis]);
    const Expr count =
        cast(Type::I32, select(whole * bins[axis] < extent(i, axis), whole + 1, whole));
    return check(clamp(count, 0, kMaxBinSamples), count <= kMaxBinSamples, c.graph.origin());
  };
  const Body count = [&](const Index& i) { return samples(i, 0) * samples(i, 1); };
  const Value total = reduce_ragged(
      c.graph, reducer, shape, count, kMaxBinSamples * kMaxBinSamples,
      [&](const Index& i, const Expr& step) {
        const Index within = {step / samples(i, 1), step % samples(i, 1)};
        std::vector<Taps> axes;
        Expr inside = true;
        for (const int axis : {0, 1}) {
          const Dim& size = x.dim(axis + 2);
          const Expr share =
              (cast(Type::F32, within[axis]) + 0.5F) / cast(Type::F32, samples(i, axis));
          const Expr at =
              edge(i, 1 - axis) + (share + i[axis + 2]) * (extent(i, axis) / bins[axis]);
          inside = inside & (at >= -1) & (at <= size);
          axes.push_back(linear_taps(clamp(at, 0, size - 1)));
        }
        const Expr image = checked_index(c.graph, c.input(2).at({i[0]}), x.dim(0));
        return sample(x, {image, i[1]}, axes, reducer, inside);
      });
  return c.graph.map(x.dtype(), shape, [&](const Index& i) {
    const Expr divisor = reducer == Reducer::Sum ? cast(Type::F32, count(i)) : 1.0F;
    return select(count(i) > 0, total.at(i) / divisor, 0.0F);
  });
}

Value deform_conv(Lowering& c) {
  const Value x = c.input(0);
  const Value weights = c.input(1);
  const Window w = window_of(c.node, x.shape(), part(weights.shape(), 2));
  const Dim groups = c.node.integer("group", 1);
  const Dim offset_groups = c.node.integer("offset_group", 1);
  require(groups > 0 && x.dim(1) == weights.dim(1) * groups && weights.dim(0) % groups == 0,
          "weights of shape {} in {} groups do not fit an input of shape {}",
          text_of(weights.shape()), groups.hint(), text_of(x.shape()));
  require(offset_groups > 0 && x.dim(1) % offset_groups == 0,
          "offset_group does not divide the channels");
  const size_t rank = w.kernel.size();
  const Dim taps = product(w.kernel);
  require_shape(c.input(2), join({x.dim(0), offset_groups * taps * rank}, w.output), "offset");
  if (c.has_input(3)) require_shape(c.input(3), {weights.dim(0)}, "the bias");
  if (c.has_input(4))
    require_shape(c.input(4), join({x.dim(0), offset_groups * taps}, w.output), "the mask");

  const Shape pixels = join({x.dim(0)}, w.output);
  const Value columns =
      c.graph.map(x.dtype(), {x.dim(1), taps, product(pixels)}, [&](const Index& i) {
        const Index pixel = unflatten(i[2], pixels);
        const auto own = [&](size_t input, const Expr& channel) {
          return c.input(input).at(join({pixel[0], channel}, part(pixel, 1)));
        };
        const Expr slot = i[0] / (x.dim(1) / offset_groups) * taps + i[1];
        const Index regular = w.tap(part(pixel, 1), unflatten(i[1], w.kernel)).coords;
        std::vector<Taps> axes;
        for (size_t axis = 0; axis < rank; ++axis)
          axes.push_back(linear_taps(own(2, slot * rank + axis) + regular[axis]));
        const Expr value = sample(x, {pixel[0], i[0]}, axes);
        return c.has_input(4) ? value * own(4, slot) : value;
      });
  const Dim depth = weights.dim(1) * taps;
  const Value y = reshape(matmul(reshape(weights, {groups, weights.dim(0) / groups, depth}),
                                 reshape(columns, {groups, depth, product(pixels)}), x.dtype()),
                          join({weights.dim(0)}, pixels));
  return c.graph.map(x.dtype(), join({x.dim(0), weights.dim(0)}, w.output), [&](const Index& i) {
    const Expr sum = y.at(join({i[1], i[0]}, part(i, 2)));
    return c.has_input(3) ? sum + c.input(3).at({i[1]}) : sum;
  });
}

}  // namespace

void add_sampling(OperatorTable& t) {
  t.add_value("AffineGrid", affine_grid).opsets(1, 20).ports(2).reads("align_corners?");
  t.add_value("DeformConv", deform_conv)
      .opsets(1, 22)
      .ports(5)
      .reads(kWindowAttributes)
      .reads("group offset_group");
  t.add_value("GridSample", grid_sample)
      .opsets(1, 22)
      .ports(2)
      .reads(
          "align_corners? mode=linear|bilinear|cubic|bicubic|nearest "
          "padding_mode=zeros|border|reflection");
  t.add_value("RoiAlign", roi_align)
      .opsets(1, 22)
      .ports(3)
      .reads(
          "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max output_height "
          "output_width sampling_ratio spatial_scale")
      .decline = [](const Node& node) {
    return node.integer("sampling_ratio", 0) <= kMaxBinSamples
               ? Reason()
               : fmt::format("sampling_ratio is above {}", kMaxBinSamples);
  };
}

}  // namespace fuselage::onnx
