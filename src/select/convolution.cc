#include "primitives/convolution.h"

#include <algorithm>
#include <numeric>

#include "kernels/conv/direct.h"
#include "kernels/conv/few_filters.h"
#include "primitives/reduce.h"
#include "select/selector.h"

namespace fuselage {
namespace {

constexpr int kMaxGroupWidth = 8;  // in channels or filters
constexpr int kMaxTapsInStep = 32;
constexpr int kThreadsToFill = 256;       // for each compute unit
constexpr int kMaxFewFiltersWindow = 11;  // along the last axis
constexpr int kLanesInCacheLine = 8;
constexpr int kMaxFilterLanes = 32;

// A view, such as a transposition, is stored; dequantisation stays fused so weights stay small.
Value repack(Value weights) {
  const Node* source = weights->kind == Node::Kind::Map ? weights->operands[0].body->node : nullptr;
  const bool computed = weights->kind == Node::Kind::Map &&
                        (source == nullptr || source->placement == Placement::Inline);
  return weights->constant && !computed ? place(weights, Placement::Stored) : weights;
}

Value depthwise(Value x, Value weights, const Window& window, DType dtype) {
  const Dim multiplier = weights.dim(0) / x.dim(1);
  const Value taps = repack(move_axis(weights, 0, -1));
  const Type type = compute_type(dtype);
  return reduce(x.graph(), Reducer::Sum, dtype, join({x.dim(0), weights.dim(0)}, window.output),
                window.kernel, [&](const Index& i, const Index& offset) {
                  const Window::Tap tap = window.tap(part(i, 2), offset);
                  return cast(type, x.at(join({i[0], i[1] / multiplier}, tap.coords), tap.inside)) *
                         cast(type, taps.at(join(join({Expr(0)}, offset), {i[1]})));
                });
}

// An image's three channels are padded to a vector. So are halves that would be read one by one,
// where each is read for several taps.
Dim padded_channels(Value x, Value weights, const Window& window) {
  const Dim channels = weights.dim(1);
  if (channels == 3) return 4;
  const bool unaligned = x.dtype() == DType::F16 && weights->constant && channels.hint() > 8 &&
                         channels.hint() % 4 != 0 && !product(window.kernel).is(1);
  return unaligned ? ceil_div(channels, 8) * 8 : channels;
}

// Results that would be stored and read as single halves are padded to vectors too.
Dim padded_filters(Value weights, DType dtype) {
  const Dim filters = weights.dim(0);
  const bool unaligned = dtype == DType::F16 && weights->constant && filters.hint() % 2 != 0;
  return unaligned ? ceil_div(filters, 8) * 8 : filters;
}

// Rows are output pixels, and the depth runs over taps and then channels.
Value implicit_product(Value x, Value weights, const Window& window, const Dim& groups, DType dtype,
                       const ProductTerms& terms) {
  Graph& graph = x.graph();
  const Dim channels = weights.dim(1);
  const Dim filters = weights.dim(0) / groups;
  const Dim columns = groups == 1 ? padded_filters(weights, dtype) : filters;
  const Dim padded = groups == 1 ? padded_channels(x, weights, window) : channels;
  Value image = move_axis(x, 1, -1);
  if (padded == channels) {
    image = place(image, Placement::Contiguous);
  } else {
    image = graph.map(
        x.dtype(), join(part(image.shape(), 0, -1), {padded}),
        [&](const Index& i) { return image.at(i, i.back() < channels); }, Placement::Stored);
  }
  const Shape pixels = join({x.dim(0)}, window.output);
  const Shape taps = join(window.kernel, {padded});
  const Value matrix =
      repack(graph.map(weights.dtype(), {groups, columns, product(taps)}, [&](const Index& i) {
        const Index tap = unflatten(i[2], taps);
        return weights.at(join({i[0] * filters + i[1], tap.back()}, part(tap, 0, -1)),
                          (tap.back() < channels) & (i[1] < filters));
      }));

  const Value result = multiply(
      graph, dtype, {groups, product(pixels), columns, product(taps)},
      [&](const Expr& group, const Expr& row, const Expr& k) {
        const Index pixel = unflatten(row, pixels);
        const Index offset = unflatten(k, taps);
        const Window::Tap tap = window.tap(part(pixel, 1), offset);
        return image.at(join(join({pixel[0]}, tap.coords), {group * channels + offset.back()}),
                        tap.inside);
      },
      [&](const Expr& group, const Expr& k, const Expr& filter) {
        return matrix.at({group, filter, k});
      },
      terms);
  return graph.map(dtype, join({x.dim(0), weights.dim(0)}, window.output), [&](const Index& i) {
    return result.at({i[1] / filters, flatten(join({i[0]}, part(i, 2)), pixels), i[1] % filters});
  });
}

// Whether a kernel can spell out its window and its filters.
bool can_unroll(Value x, Value weights, const Window& window, DType dtype) {
  const auto constant = [](const Shape& sizes) {
    return std::ranges::all_of(sizes, &Dim::is_constant);
  };
  return compute_type(dtype) == Type::F32 && !x.empty() && !weights.empty() &&
         constant(weights.shape()) && x.dim(1).is_constant() && constant(window.strides) &&
         constant(window.dilations);
}

bool has_narrow_groups(Value x, Value weights, const Window& window, DType dtype) {
  if (!can_unroll(x, weights, window, dtype)) return false;
  const int64_t channels = weights.dim(1).hint();
  const int64_t filters = weights.dim(0).hint();
  const int64_t groups = x.dim(1).hint() / channels;
  return groups > 1 && filters % kDirectWidth == 0 &&
         std::max(channels, filters / groups) <= kMaxGroupWidth &&
         window.kernel.back().hint() * channels_in_step(channels) <= kMaxTapsInStep;
}

// Neighbours along the last axis share their weights and most of their inputs.
int pixels_for(Value output, const Window& window, const Target& target) {
  const int64_t row = output.dim(-1).typical();
  const int64_t vectors = output.size().typical() / kDirectWidth;
  for (const int pixels : {7, 4, 2}) {
    if (pixels > window.kernel.back().hint() + 2) continue;  // more would share little more
    const int64_t wasted = (pixels - row % pixels) % pixels;
    if (vectors / pixels >= int64_t{kThreadsToFill} * target.compute_units && 7 * wasted <= row)
      return pixels;
  }
  return 1;
}

bool has_few_filters(Value x, Value weights, const Window& window, DType dtype) {
  return can_unroll(x, weights, window, dtype) && x.dim(1) == weights.dim(1) && x.dim(1) % 4 == 0 &&
         weights.dim(0) <= kMaxFewFilters && window.kernel.back() <= kMaxFewFiltersWindow;
}

// A small image needs the many more threads that a reduction gives it.
bool suits_few_filters(Value output, const Target& target) {
  const Dim pixels = output.size() / output.dim(1);
  return output.dim(-1).typical() >= 8 &&
         (!pixels.is_constant() || pixels.hint() >= 32 * target.compute_units);
}

Value with_few_filters(Value output, Value x, Value weights, const Window& window, Selector& s) {
  const int64_t span = window.kernel.back().hint();
  const int64_t vector = bit_width(x.dtype()) <= 16 && span * 8 <= kMaxTapsInStep ? 8 : 4;
  const int64_t channels = std::gcd(x.dim(1).hint(), vector);
  const int64_t vectors = x.dim(1).hint() / channels;
  const int64_t steps = product(part(window.kernel, 0, -1)).hint() * vectors;
  const int64_t pixels = (output.size() / output.dim(1)).typical();
  const int64_t threads = int64_t{kThreadsToFill} * s.target.compute_units;

  // Larger blocks read the weights less often, but hold more of the image in registers.
  const bool shares_inputs = window.strides.back().is(1) && window.dilations.back().is(1);
  const bool large = shares_inputs && span <= 3 && pixels >= threads;
  const int64_t each = s.number("convolution.pixels", {4, 8}, large ? 8 : 4);
  const int64_t wanted =
      std::max(std::min<int64_t>(vectors, kLanesInCacheLine), threads * each / pixels);
  const Dim lanes =
      s.power_of_two("convolution.lanes", kMaxFilterLanes,
                     power_below(std::min<int64_t>({wanted, steps, kMaxFilterLanes})));
  return convolve_few_filters(
      place(move_axis(x, 1, -1), Placement::Contiguous),
      place(move_axis(weights, 1, -1), Placement::Stored), window,
      {static_cast<int>(each), static_cast<int>(lanes.hint()), static_cast<int>(channels)},
      output.dtype());
}

}  // namespace

Value select_convolution(Value node, Selector& s) {
  const Convolution& convolution = *as<Convolution>(*node.node());
  const Window& window = convolution.window;
  const Value x = s.graph.map(convolution.input_type, node->operands[0]);
  const Value weights = s.graph.map(convolution.weight_type, node->operands[1]);
  const bool is_depthwise = weights.dim(1) == 1 && convolution.groups > 1;
  const bool narrow = has_narrow_groups(x, weights, window, node.dtype());
  const int pixels = narrow ? pixels_for(node, window, s.target) : 0;

  std::vector<std::string> forms = {"product"};
  if (is_depthwise) forms.emplace_back("reduction");
  // A reduction shares out a window among threads, which is better for a small depthwise one.
  std::string preferred =
      pixels > (is_depthwise && node.size().is_constant() ? 1 : 0) ? "direct" : forms.back();
  if (narrow) forms.emplace_back("direct");
  if (has_few_filters(x, weights, window, node.dtype())) {
    forms.emplace_back("few filters");
    if (suits_few_filters(node, s.target)) preferred = forms.back();
  }

  const std::string form = s.name("convolution", forms, preferred);
  if (form == "reduction") return depthwise(x, weights, window, node.dtype());
  if (form == "few filters") return with_few_filters(node, x, weights, window, s);
  if (form == "product")
    return implicit_product(x, weights, window, convolution.groups, node.dtype(),
                            convolution.terms);
  const Value image = place(move_axis(x, 1, -1), Placement::Contiguous);
  const Value taps = repack(move_axis(move_axis(weights, 1, -1), 0, -1));
  const auto direct = [&](int preferred_pixels) {
    const auto each =
        static_cast<int>(s.number("convolution.pixels", {1, 2, 4, 7}, preferred_pixels));
    return convolve_directly(image, taps, window, each, node.dtype());
  };
  if (node.size().is_constant()) return move_axis(direct(pixels), -1, 1);
  const int most = window.kernel.back().hint() > 1 ? 4 : 2;
  const Dim large = at_least(node.size(), int64_t{kThreadsToFill} * s.target.compute_units *
                                              kDirectWidth * most) *
                    at_least(node.dim(-1), 2 * most);
  return move_axis(
      s.either(node.dtype(), move_axis(node, 1, -1).shape(),
               {{1 - large, [&] { return direct(1); }}, {large, [&] { return direct(most); }}}),
      -1, 1);
}

}  // namespace fuselage
