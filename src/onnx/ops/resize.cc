// Resize and Upsample.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "onnx/lowering.h"
#include "primitives/reduce.h"

namespace fuselage::onnx {
namespace {

constexpr int64_t kLargestDenominator = 4096;
constexpr int64_t kLargestExactProduct = int64_t{1} << 22;

constexpr std::string_view kResizeAttributes =
    "antialias? axes cubic_coeff_a exclude_outside? extrapolation_value scales "
    "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|"
    "align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize "
    "keep_aspect_ratio_policy=stretch|not_larger|not_smaller mode=nearest|linear|cubic "
    "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil";

struct Settings {
  explicit Settings(const Node& node)
      : legacy(node.version < 11),
        mode(node.text("mode", "nearest")),
        transform(
            node.text("coordinate_transformation_mode", legacy ? "asymmetric" : "half_pixel")),
        rounding(node.text("nearest_mode", "round_prefer_floor")),
        policy(node.text("keep_aspect_ratio_policy", "stretch")),
        antialias(node.flag("antialias")),
        exclude_outside(node.flag("exclude_outside")),
        cubic_a(node.real("cubic_coeff_a", -0.75F)) {}
  bool crops() const { return transform == "tf_crop_and_resize"; }

  bool legacy;
  std::string mode;
  std::string transform;
  std::string rounding;
  std::string policy;
  bool antialias;
  bool exclude_outside;
  float cubic_a;
};

// The scale is the fraction `up / down`, so that sizes stay symbolic and ties are exact.
struct Axis {
  int index;
  Dim input;
  Dim output;
  Dim up;
  Dim down;
  Expr crop_start;
  Expr crop_end;
  // Where the scale varies from run to run; `up` and `down` are then just the sizes.
  std::optional<Dim> scale_bits;
};

// A place in the input: `whole + rest / unit`.
struct Position {
  Expr whole;
  Expr rest;
  Dim unit;

  Expr fraction() const { return cast(Type::F32, rest) / unit; }
};

Position split_real(const Expr& x) { return {cast(Type::Index, floor(x)), x - floor(x), 1}; }

int32_t bits_of(float value) { return std::bit_cast<int32_t>(value); }

Expr from_bits(const Dim& bits) { return bitcast(Type::F32, cast(Type::I32, bits)); }

// A batch or the channels will keep a scale of 1, and TensorFlow's modes treat it apart. Any other
// axis may have that scale for one input only, which is not worth a plan.
bool unit_scale_matters(const Axis& axis, int rank, const Settings& settings) {
  return (axis.index < 2 && rank > 2) || settings.transform.starts_with("tf_");
}

Dim scaled_size(const Dim& size, const Dim& scale_bits) {
  return apply(SizeFunction::ToInteger,
               apply(SizeFunction::FloatMultiply, apply(SizeFunction::ToFloat, size), scale_bits));
}

void set_scale(Axis& axis, double scale) {
  require(scale > 1e-9 && scale < 1e9, "the scale {} is out of range", scale);
  // The simplest fraction that rounds to the scale, else the float's own value.
  int64_t down = 1;
  const auto up = [&] { return std::llround(scale * static_cast<double>(down)); };
  const auto fraction = [&] { return static_cast<double>(up()) / static_cast<double>(down); };
  while (static_cast<float>(fraction()) != static_cast<float>(scale) &&
         (down < kLargestDenominator || std::max<int64_t>(down, up()) < 1 << 29)) {
    down = down < kLargestDenominator ? down + 1 : down * 2;
  }
  axis.up = up();
  axis.down = down;
  // The size is defined by a float product, which can fall just short of a whole number.
  const bool agrees = down == 1 || (down < kLargestDenominator && fraction() <= scale &&
                                    axis.input * axis.up < kLargestExactProduct);
  axis.output = agrees ? axis.input * axis.up / down
                       : scaled_size(axis.input, bits_of(static_cast<float>(scale)));
}

void set_scale_bits(Axis& axis, int rank, const Dim& bits, const Settings& settings) {
  // The last needs the scale as a fraction.
  if (bits.is_constant() || (unit_scale_matters(axis, rank, settings) && bits == bits_of(1)) ||
      bits <= bits_of(1e-9F) || bits >= bits_of(1e9F) ||
      settings.transform == "half_pixel_symmetric") {
    return set_scale(axis, std::bit_cast<float>(static_cast<int32_t>(bits.pin())));
  }
  axis.scale_bits = bits;
  axis.output = axis.up = scaled_size(axis.input, bits);
  axis.down = axis.input;
}

// 1 or 0. A scale near 1 may be too little to add or drop an element.
Dim keeps_size(const Axis& a) {
  const bool fixed_scale = a.up.is_constant() && a.down.is_constant();
  if (fixed_scale && !a.input.is_constant() && (a.up < a.down || a.up >= a.down * 2)) return 0;
  return at_least(a.input, a.output) * at_least(a.output, a.input);
}

// The CPU provider copies a tensor that keeps its shape, and with antialiasing each such axis.
void drop_scales_that_add_nothing(std::vector<Axis>& axes, const Settings& settings) {
  Dim all_kept = 1;
  for (const Axis& a : axes) all_kept = all_kept * keeps_size(a);
  for (Axis& a : axes) {
    const Dim kept = settings.antialias ? keeps_size(a) : all_kept;
    if (a.scale_bits) {
      a.scale_bits = *a.scale_bits + kept * (bits_of(1) - *a.scale_bits);
    } else {
      a.up = a.up + kept * (a.down - a.up);
    }
  }
}

void set_sizes(std::vector<Axis>& axes, const Shape& sizes, const std::string& policy) {
  require(sizes.size() == axes.size(), "sizes has {} values, not {}", sizes.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    Axis& axis = axes[i];
    axis.output = axis.up = sizes[i];
    axis.down = axis.input;
    if (axis.input > 0 && axis.output.surely_multiple_of(axis.input)) {
      axis.up = axis.output / axis.input;
      axis.down = 1;
    }
  }
  if (policy == "stretch" || axes.empty()) return;
  Dim up = axes[0].up;
  Dim down = axes[0].down;
  for (const Axis& axis : part(axes, 1)) {
    const Dim excess = axis.up * down - up * axis.down;
    const Dim wins = at_least(policy == "not_larger" ? -excess : excess, 1);
    up = up + wins * (axis.up - up);
    down = down + wins * (axis.down - down);
  }
  require(down > 0, "an empty input has no aspect ratio");
  for (Axis& axis : axes) {
    axis.up = up;
    axis.down = down;
    axis.output = (axis.input * axis.up * 2 + axis.down) / (axis.down * 2);
  }
}

// The axes that change.
std::vector<Axis> axes_to_resize(Lowering& c, const Settings& settings) {
  const Value x = c.input(0);
  std::vector<int64_t> listed(x.rank());
  std::iota(listed.begin(), listed.end(), 0);
  listed = c.node.integers("axes", listed);
  std::vector<Axis> axes;
  for (const int index : axes_of({listed.begin(), listed.end()}, x.rank()))
    axes.push_back({index, x.dim(index)});

  const auto given = [&](size_t index) { return c.has_input(index) && !c.input(index).empty(); };
  if (given(3)) {
    require(!given(2), "only one of scales and sizes may be given");
    set_sizes(axes, c.integers(3), settings.policy);
    if (settings.antialias && settings.policy != "stretch")
      drop_scales_that_add_nothing(axes, settings);
  } else {
    std::vector<Dim> scales;
    for (const float fixed : c.node.reals("scales")) scales.emplace_back(bits_of(fixed));
    if (scales.empty()) scales = c.float_bits(c.input(settings.legacy ? 1 : 2));
    require(scales.size() == axes.size(), "scales has {} values, not {}", scales.size(),
            axes.size());
    for (size_t i = 0; i < axes.size(); ++i) set_scale_bits(axes[i], x.rank(), scales[i], settings);
    drop_scales_that_add_nothing(axes, settings);
  }
  if (settings.crops()) {
    require_shape(c.input(1), {2 * axes.size()}, "roi");
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i].crop_start = c.input(1).at({i});
      axes[i].crop_end = c.input(1).at({axes.size() + i});
    }
  }
  // As on the CPU provider, an axis that keeps its scale is not cropped either.
  std::erase_if(axes, [&](const Axis& a) {
    return !a.scale_bits && ((a.up - a.down).is(0) || unit_scale_matters(a, x.rank(), settings)) &&
           a.up == a.down && a.input == a.output;
  });
  return axes;
}

Expr cropped_position(const Axis& a, const Expr& o) {
  const Expr t =
      a.output == 1 ? 0.5F : select(o >= a.output - 1, 1.0F, cast(Type::F32, o) / (a.output - 1));
  return (a.crop_start * (1.0F - t) + a.crop_end * t) * (a.input - 1);
}

Position source_of(const Settings& settings, const Axis& a, const Expr& o) {
  if (settings.crops()) return split_real(clamp(cropped_position(a, o), 0, a.input - 1));
  // The place is (o * slope + offset) / unit.
  Dim slope = a.down * 2;
  Dim offset = a.down - a.up;
  Dim unit = a.up * 2;
  const std::string& transform = settings.transform;
  if ((transform == "align_corners" || transform == "pytorch_half_pixel") && a.output == 1)
    return {0, 0, 1};
  if (a.scale_bits && transform != "align_corners") {
    const Expr place = rounded_quotient(
        cast(Type::F32, o) + (transform == "asymmetric" ? 0.0F : 0.5F), from_bits(*a.scale_bits));
    return split_real(transform.ends_with("half_pixel") ? place - 0.5F : place);
  }
  if (transform == "align_corners") {
    slope = a.input - 1;
    offset = 0;
    unit = a.output - 1;
  } else if (transform == "asymmetric") {
    offset = 0;
  } else if (transform == "tf_half_pixel_for_nn") {
    offset = a.down;
  } else if (transform == "half_pixel_symmetric") {
    offset = (1 - a.output) * a.down + (a.input - 1) * a.up;
  }
  if (slope.is_constant() && offset.is_constant() && unit.is_constant()) {
    const int64_t common = std::gcd(std::gcd(slope.hint(), offset.hint()), unit.hint());
    for (Dim* term : {&slope, &offset, &unit}) *term = *term / common;
  }
  if (a.output * slope + a.input * unit <= kMaxElements) {
    const Expr numerator = o * slope + offset;
    return {numerator / unit, numerator % unit, unit};
  }
  const auto ratio = [&](const Dim& term) {
    return static_cast<double>(term.pin()) / static_cast<double>(unit.pin());
  };
  return split_real(o * Expr(ratio(slope)) + ratio(offset));
}

Expr nearest_index(const Settings& settings, const Axis& a, const Expr& o) {
  const Position p = source_of(settings, a, o);
  const std::string& rounding = settings.rounding;
  const Expr next = settings.legacy                   ? (Expr(a.up) < Expr(a.down)) & (p.rest > 0)
                    : rounding == "floor"             ? Expr(false)
                    : rounding == "ceil"              ? p.rest > 0
                    : rounding == "round_prefer_ceil" ? p.rest * 2 >= p.unit
                                                      : p.rest * 2 > p.unit;
  return clamp(select(next, p.whole + 1, p.whole), 0, a.input - 1);
}

Shape resized_shape(Value x, std::span<const Axis> axes) {
  Shape shape = x.shape();
  for (const Axis& axis : axes) shape[axis.index] = axis.output;
  return shape;
}

// The element at output coordinates `i`, blending two neighbours along each of `axes`.
Expr blend(const Settings& settings, Value x, std::span<const Axis> axes, Index i) {
  if (axes.empty()) return cast(Type::F32, x.at(i));
  const Axis& a = axes.front();
  const Position p = source_of(settings, a, i[a.index]);
  const auto neighbour = [&](int step) {
    i[a.index] = clamp(p.whole + step, 0, a.input - 1);
    return blend(settings, x, axes.subspan(1), i);
  };
  const Expr low = neighbour(0);
  return low + (neighbour(1) - low) * p.fraction();
}

Expr filter_weight(const Settings& settings, const Expr& d) {
  if (settings.mode == "linear") return max(1.0F - d, 0.0F);
  const float a = settings.cubic_a;
  const Expr near = (d * (a + 2) - (a + 3)) * d * d + 1;
  const Expr far = (((d - 5) * d + 8) * d - 4) * a;
  return select(d <= 1, near, select(d < 2, far, 0.0F));
}

// Antialiasing widens the filter of an axis that shrinks.
struct FilterWidth {
  Dim reach;
  Expr squeeze;  // of distances
};

FilterWidth filter_width(const Settings& settings, const Axis& a) {
  const int radius = settings.mode == "linear" ? 1 : 2;
  if (!settings.antialias) return {radius, 1.0F};
  if (a.scale_bits) {
    const Dim bits = least(*a.scale_bits, bits_of(1));
    return {apply(SizeFunction::CeilQuotient, bits_of(static_cast<float>(radius)), bits),
            from_bits(bits)};
  }
  const Dim span = greatest(a.down, a.up);
  return {ceil_div(span * radius, a.up), cast(Type::F32, a.up) / span};
}

// One separable pass, with a table of weights that all lines share.
Value filter_axis(const Settings& settings, Value x, const Axis& a) {
  Graph& graph = x.graph();
  const FilterWidth width = filter_width(settings, a);
  const Dim reach = width.reach;
  const auto source = [&](const Expr& o, const Expr& tap) {
    return source_of(settings, a, o).whole + tap + 1 - reach;
  };
  const Value raw = graph.map(DType::F32, {a.output, reach * 2}, [&](const Index& i) {
    const Expr distance = abs(source_of(settings, a, i[0]).fraction() - (i[1] + 1 - reach));
    const Expr counts = settings.exclude_outside ? in_range(source(i[0], i[1]), a.input) : true;
    return select(counts, filter_weight(settings, distance * width.squeeze), 0.0F);
  });
  const Value weights =
      place(elementwise(DType::F32, {raw, reduce_axes(Reducer::Sum, raw, {1})},
                        [](const auto& v) { return v[0] / select(equal(v[1], 0), 1.0F, v[1]); }),
            Placement::Stored);
  return reduce(graph, Reducer::Sum, DType::F32, resized_shape(x, {&a, 1}), {reach * 2},
                [&](Index i, const Index& tap) {
                  const Expr o = i[a.index];
                  i[a.index] = clamp(source(o, tap[0]), 0, a.input - 1);
                  return cast(Type::F32, x.at(i)) * weights.at({o, tap[0]});
                });
}

Value resample(const Settings& settings, Value x, std::vector<Axis> axes) {
  const DType dtype = x.dtype();
  if (settings.mode == "nearest" || axes.empty()) {
    return x.graph().map(dtype, resized_shape(x, axes), [&](Index i) {
      for (const Axis& a : axes) i[a.index] = nearest_index(settings, a, i[a.index]);
      return x.at(i);
    });
  }
  if (settings.mode == "linear" && !settings.antialias && axes.size() <= 3) {
    return x.graph().map(dtype, resized_shape(x, axes),
                         [&](const Index& i) { return blend(settings, x, axes, i); });
  }
  // Shrinking first leaves less for the other passes.
  std::ranges::stable_partition(axes,
                                [](const Axis& a) { return a.up.typical() < a.down.typical(); });
  for (const Axis& axis : axes) x = filter_axis(settings, x, axis);
  return elementwise(dtype, {x}, [&](const auto& v) {
    if (is_float(dtype)) return v[0];
    return clamp(round(v[0]), cast(Type::F32, lowest_of(dtype)),
                 cast(Type::F32, highest_of(dtype)));
  });
}

Value resize(Lowering& c) {
  const Settings settings(c.node);
  const Value x = c.input(0);
  const std::vector<Axis> axes = axes_to_resize(c, settings);
  const Value blank = fill(c.graph, x.dtype(), resized_shape(x, axes), 0);
  if (blank.empty()) return blank;
  require(!x.empty(), "an empty input cannot be resized to {}", text_of(blank.shape()));
  const Value y = resample(settings, x, axes);
  if (!settings.crops()) return y;
  return c.graph.map(y.dtype(), y.shape(), [&](const Index& i) {
    Expr inside = true;
    for (const Axis& a : axes) {
      const Expr at = cropped_position(a, i[a.index]);
      inside = inside & (at >= 0) & (at <= a.input - 1);
    }
    return select(inside, y.at(i), narrow(y.dtype(), c.node.real("extrapolation_value", 0)));
  });
}

}  // namespace

void add_resize(OperatorTable& t) {
  t.add_value("Resize", resize).opsets(1, 19).ports(4).reads(kResizeAttributes);
  t.add_value("Upsample", resize).opsets(7, 10).ports(2).reads(kResizeAttributes);
}

}  // namespace fuselage::onnx
