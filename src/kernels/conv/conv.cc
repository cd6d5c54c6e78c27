#include "kernels/conv/conv.h"

#include <algorithm>

#include "kernels/conv/direct.h"
#include "kernels/matmul/matmul.h"
#include "kernels/reduce/reduce.h"

namespace fuselage {
namespace {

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

}  // namespace

// An implicit product: rows are output pixels, and the depth runs over taps and then channels.
Value convolve(Value x, Value weights, const Window& window, const Dim& groups, DType dtype) {
  if (const std::optional<int> pixels = direct_pixels(x, weights, window, dtype)) {
    const Value image = place(move_axis(x, 1, -1), Placement::Contiguous);
    const Value taps = repack(move_axis(move_axis(weights, 1, -1), 0, -1));
    return move_axis(convolve_directly(image, taps, window, *pixels, dtype), -1, 1);
  }
  const Dim channels = weights.dim(1);
  if (channels == 1 && groups > 1) return depthwise(x, weights, window, dtype);
  Graph& graph = x.graph();
  const Dim filters = weights.dim(0) / groups;

  // A few channels, as of an image, are padded to a vector.
  const Dim padded = groups == 1 && channels == 3 ? 4 : channels;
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
      repack(graph.map(weights.dtype(), {groups, filters, product(taps)}, [&](const Index& i) {
        const Index tap = unflatten(i[2], taps);
        return weights.at(join({i[0] * filters + i[1], tap.back()}, part(tap, 0, -1)),
                          tap.back() < channels);
      }));

  const Value result = multiply(
      graph, dtype, {groups, product(pixels), filters, product(taps)},
      [&](const Expr& group, const Expr& row, const Expr& k) {
        const Index pixel = unflatten(row, pixels);
        const Index offset = unflatten(k, taps);
        const Window::Tap tap = window.tap(part(pixel, 1), offset);
        return image.at(join(join({pixel[0]}, tap.coords), {group * channels + offset.back()}),
                        tap.inside);
      },
      [&](const Expr& group, const Expr& k, const Expr& filter) {
        return matrix.at({group, filter, k});
      });
  return graph.map(dtype, join({x.dim(0), weights.dim(0)}, window.output), [&](const Index& i) {
    return result.at({i[1] / filters, flatten(join({i[0]}, part(i, 2)), pixels), i[1] % filters});
  });
}

}  // namespace fuselage
