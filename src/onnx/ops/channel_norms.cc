// Normalisations over groups of channels, which usually lie last in memory.
#include "onnx/lowering.h"
#include "primitives/rows.h"

namespace fuselage::onnx {
namespace {

constexpr int64_t kMaxRowLength = 2048;
constexpr int64_t kPixelsPerPiece = 256;

// Moments of each piece of each channel, then of each group: both read well in any layout. Sums
// are taken about a nearby value, so that one pass gives the variance without cancellation.
Value standardize_in_pieces(Value x, const Dim& groups, float epsilon) {
  Graph& graph = x.graph();
  const Shape image = part(x.shape(), 2);
  const Dim pixels = product(image);
  const Dim members = x.dim(1) / groups;
  const Dim pieces = ceil_div(pixels, kPixelsPerPiece);
  const Dim length = pixels.is_constant() ? min(pixels, kPixelsPerPiece) : kPixelsPerPiece;
  // `at` is a sample, a piece and a channel.
  const auto element = [&](const Index& at, const Expr& offset, const Expr& mask = true) {
    return x.at(join({at[0], at[2]}, unflatten(at[1] * length + offset, image)), mask);
  };
  const Value partial = reduce(graph, Reducer::Sum, DType::F32, {2, x.dim(0), pieces, x.dim(1)},
                               {length}, [&](const Index& i, const Index& r) {
                                 const Expr inside = i[2] * length + r[0] < pixels;
                                 const Expr d =
                                     element(part(i, 1), r[0], inside) - element(part(i, 1), 0);
                                 return select(inside, select(i[0] < 1, d, d * d), 0.0F);
                               });
  const auto count = [&](const Expr& piece) {
    return cast(Type::F32, min(pixels - piece * length, Expr(length)));
  };
  const auto drift = [&](const Index& at) {
    return partial.at(join({Expr(0)}, at)) / count(at[1]);
  };
  const auto pivot = [&](const Expr& sample, const Expr& group) {
    const Index first = {sample, 0, group * members};
    return element(first, 0) + drift(first);
  };
  const Value total = reduce(
      graph, Reducer::Sum, DType::F32, {2, x.dim(0), groups}, {pieces, members},
      [&](const Index& i, const Index& r) {
        const Index at = {i[1], r[0], i[2] * members + r[1]};
        const Expr d = element(at, 0) - pivot(i[1], i[2]) + drift(at);
        const Expr spread = partial.at(join({Expr(1)}, at)) - drift(at) * drift(at) * count(r[0]);
        return select(i[0] < 1, d * count(r[0]), spread + d * d * count(r[0]));
      });
  const Value statistics = graph.map(
      DType::F32, {2, x.dim(0), x.dim(1)},
      [&](const Index& i) {
        const Expr group = i[2] / members;
        const Expr shift = total.at({0, i[1], group}) / (pixels * members);
        const Expr variance = total.at({1, i[1], group}) / (pixels * members) - shift * shift;
        return select(i[0] < 1, pivot(i[1], group) + shift, rsqrt(max(variance, 0.0F) + epsilon));
      },
      Placement::Stored);
  return graph.map(x.dtype(), x.shape(), [&](const Index& i) {
    return (x.at(i) - statistics.at({0, i[0], i[1]})) * statistics.at({1, i[0], i[1]});
  });
}

// `scale` and `bias` have an element for each channel, or for each group.
Value group_norm(Value x, const Dim& groups, float epsilon, Value scale, Value bias) {
  require(groups > 0 && x.dim(1) % groups == 0, "{} channels do not form {} groups",
          x.dim(1).hint(), groups.hint());
  require_shape(scale, {scale.dim(0) == groups ? groups : x.dim(1)}, "the scale");
  require_shape(bias, scale.shape(), "the bias");
  if (x.empty()) return x;
  const Dim length = x.dim(1) / groups * product(part(x.shape(), 2));
  const Value normal =
      length.is_constant() && length <= kMaxRowLength
          ? reshape(layer_norm(reshape(x, {x.dim(0), groups, length}), 2, epsilon), x.shape())
          : standardize_in_pieces(x, groups, epsilon);
  return x.graph().map(x.dtype(), x.shape(), [&](const Index& i) {
    const Index own = {i[1] / (x.dim(1) / scale.dim(0))};
    return normal.at(i) * scale.at(own) + bias.at(own);
  });
}

// PyTorch exports a group norm as an instance norm of a reshaped tensor. This finds that tensor,
// whose axes still follow its layout in memory.
Value before_grouping(Value x) {
  if (x.empty() || x->kind != fuselage::Node::Kind::Map) return x;
  const Value source(x->operands[0].body->node);
  const bool grouped = source && source.rank() > 2 && source.size().hash() == x.size().hash() &&
                       source.dim(0) == x.dim(0) && source.dim(1) % x.dim(1) == 0 &&
                       reshape(source, x.shape()).node() == x.node();
  return grouped ? source : x;
}

Value instance_normalization(Lowering& c) {
  const Value x = c.input(0);
  require_shape(c.input(1), {x.dim(1)}, "the scale");
  return reshape(group_norm(before_grouping(x), x.dim(1), c.node.real("epsilon", 1e-5F), c.input(1),
                            c.input(2)),
                 x.shape());
}

Value group_normalization(Lowering& c) {
  return group_norm(c.input(0), c.node.integer("num_groups"), c.node.real("epsilon", 1e-5F),
                    c.input(1), c.input(2));
}

// GroupNorm and SkipGroupNorm.
void fused_group_norm(Lowering& c) {
  const bool channels_last = c.node.flag("channels_last", true);
  const auto inward = [&](Value v) { return channels_last ? move_axis(v, -1, 1) : v; };
  const auto outward = [&](Value v) { return channels_last ? move_axis(v, 1, -1) : v; };
  Value x = inward(c.input(0));
  if (c.has_input(3)) {
    Value skip = inward(c.input(3));
    if (skip.rank() == 2) skip = reshape(skip, join(skip.shape(), Shape(x.rank() - 2, 1)));
    require_broadcast(skip, x.shape(), "the skip input");
    if (c.has_input(4)) require_shape(c.input(4), {x.dim(1)}, "the bias");
    x = c.graph.map(x.dtype(), x.shape(), [&](const Index& i) {
      const Expr sum = x.at(i) + skip.broadcast_at(i);
      return c.has_input(4) ? sum + c.input(4).at({i[1]}) : sum;
    });
    c.set(1, outward(x));
  }
  const Value y = group_norm(x, c.node.integer("groups"), c.node.real("epsilon", 1e-5F), c.input(1),
                             c.input(2));
  const bool silu = c.node.integer("activation") != 0;
  c.set(0, outward(elementwise(y.dtype(), {y},
                               [&](const auto& v) { return silu ? v[0] * sigmoid(v[0]) : v[0]; })));
}

Value local_response_normalization(Lowering& c) {
  const Value x = c.input(0);
  const int64_t size = c.node.integer("size");
  require(size > 0, "size must be positive");
  const Dim channels = x.dim(1);
  const Value squares =
      reduce(c.graph, Reducer::Sum, DType::F32, x.shape(), {size}, [&](Index i, const Index& r) {
        i[1] = i[1] + r[0] - (size - 1) / 2;
        const Expr v = x.at(i, in_range(i[1], channels));
        return v * v;
      });
  const float alpha = c.node.real("alpha", 1e-4F) / static_cast<float>(size);
  return elementwise(x.dtype(), {x, squares}, [&](const auto& v) {
    return v[0] * pow(v[1] * alpha + c.node.real("bias", 1), -c.node.real("beta", 0.75F));
  });
}

}  // namespace

void add_channel_norms(OperatorTable& t) {
  t.add("GroupNorm", fused_group_norm, kMicrosoft)
      .ports(3)
      .reads("activation? channels_last? epsilon groups");
  t.add_value("GroupNormalization", group_normalization)
      .opsets(1, 21)
      .ports(3)
      .reads("epsilon num_groups")
      .ignores("stash_type");
  t.add_value("InstanceNormalization", instance_normalization)
      .opsets(1, 22)
      .ports(3)
      .reads("epsilon");
  t.add_value("LRN", local_response_normalization).opsets(1, 13).reads("alpha beta bias size");
  t.add("SkipGroupNorm", fused_group_norm, kMicrosoft)
      .ports(5, 2)
      .reads("activation? channels_last? epsilon groups");
}

}  // namespace fuselage::onnx
