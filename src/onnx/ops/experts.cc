// QMoE: a mixture of quantised experts. Each token reads only the weights of those that it chose.
#include "onnx/lowering.h"
#include "primitives/quantized.h"
#include "primitives/rows.h"
#include "primitives/sort.h"

namespace fuselage::onnx {
namespace {

// A layer's inputs are its weights, scales and bias in a row, and its zero points further on.
struct Layer {
  size_t weights;
  size_t zeros;
  std::string_view own_bits;
};
constexpr Layer kFirst{2, 11, "fc1_expert_weight_bits"};
constexpr Layer kSecond{5, 12, "fc2_expert_weight_bits"};
constexpr Layer kThird{8, 13, "fc3_expert_weight_bits"};
constexpr size_t kRouterWeights = 14;

// `x` is [tokens, choices or 1, depth], `chosen` [tokens, choices]; gives [tokens, choices,
// columns].
Value project(Lowering& c, const Layer& layer, Value x, Value chosen) {
  const int bits =
      static_cast<int>(c.node.integer(layer.own_bits, c.node.integer("expert_weight_bits", 4)));
  const Dim experts = c.input(1).dim(-1);
  const Value codes = c.input(layer.weights);
  const Value scales = c.input(layer.weights + 1);
  const Dim depth = x.dim(2);
  const Dim columns = codes.dim(1);
  require(depth > 0 && depth * bits % 8 == 0, "a row of {} weights is not whole bytes",
          depth.hint());
  require_shape(codes, {experts, columns, depth * bits / 8}, "an expert's weights");
  const Dim blocks = scales.rank() == 3 ? scales.dim(2) : 1;
  require(blocks > 0 && depth % blocks == 0 && scales.size() == experts * columns * blocks,
          "scales of shape {} do not suit the weights", text_of(scales.shape()));
  // Zero points are packed along the blocks, or along the columns where each has one block.
  const Dim zeros_in_row = scales.rank() == 3 ? blocks : columns;
  const Dim zero_bytes = ceil_div(zeros_in_row * bits, 8);
  if (c.has_input(layer.zeros)) {
    require(c.input(layer.zeros).size() == scales.size() / zeros_in_row * zero_bytes,
            "the zero points do not suit the scales");
  }
  const bool whole_words = (depth * bits).surely_multiple_of(32);
  const Value units = whole_words ? as_words(codes) : codes;
  const int per_unit = (whole_words ? 32 : 8) / bits;

  const auto term = [&](const Index& i, const Index& k) {
    const Expr row = cast(Type::Index, chosen.at({i[0], i[1]})) * columns + i[2];
    const Expr block = row * blocks + k[0] / (depth / blocks);
    const Expr unit = units.at_flat(row * (depth / per_unit) + k[0] / per_unit);
    Expr zero_point = 1 << (bits - 1);
    if (c.has_input(layer.zeros)) {
      const Expr at = block % zeros_in_row;
      const Expr byte =
          c.input(layer.zeros).at_flat(block / zeros_in_row * zero_bytes + at / (8 / bits));
      zero_point = code_in(byte, at % (8 / bits), bits);
    }
    const Expr code = code_as_float(code_in(unit, k[0] % per_unit, bits));
    return (code - cast(Type::F32, zero_point)) * scales.at_flat(block) *
           x.broadcast_at({i[0], i[1], k[0]});
  };
  const Value sums =
      reduce(c.graph, Reducer::Sum, DType::F32, join(chosen.shape(), {columns}), {depth}, term);
  if (!c.has_input(layer.weights + 2)) return sums;
  const Value bias = c.input(layer.weights + 2);
  require_shape(bias, {experts, columns}, "an expert's bias");
  return c.graph.map(DType::F32, sums.shape(), [&](const Index& i) {
    return sums.at(i) + bias.at({chosen.at({i[0], i[1]}), i[2]});
  });
}

Value hidden_layer(Lowering& c, Value x, Value chosen) {
  const std::string activation = c.node.text("activation_type", "relu");
  Value gate = project(c, kFirst, x, chosen);
  Value linear = c.has_input(kThird.weights) ? project(c, kThird, x, chosen) : Value();
  if (activation.ends_with("glu") && !linear) {
    // Without a third layer the first holds both halves, interleaved unless it says otherwise.
    const Dim half = gate.dim(2) / 2;
    const bool interleaved = c.node.integer("swiglu_fusion", 0) != 2;
    linear = interleaved ? slice(gate, 2, 1, half, 2) : slice(gate, 2, half, half);
    gate = slice(gate, 2, 0, half, interleaved ? 2 : 1);
  }
  if (linear) require_shape(linear, gate.shape(), "the third layer's result");
  const auto activate = [&](const Index& i) {
    const Expr g = gate.at(i);
    const Expr l = linear ? linear.at(i) : Expr(1.0F);
    if (activation == "relu") return maximum(g, 0.0F) * l;
    if (activation == "relu2") return maximum(g, 0.0F) * maximum(g, 0.0F) * l;
    if (activation == "gelu" || activation == "geglu") return gelu_tanh(g) * l;
    if (activation == "silu") return g * sigmoid(g) * l;
    if (activation == "identity") return g * l;
    const float limit = c.node.real("swiglu_limit", kInfinity);
    const bool caps_result = c.node.flag("swiglu_limit_after_activation");
    const Expr capped = caps_result ? g : min(g, limit);
    const Expr swish = capped * sigmoid(capped * c.node.real("activation_alpha", 1.0F));
    return (caps_result ? min(swish, limit) : swish) *
           (clamp(l, -limit, limit) + c.node.real("activation_beta", 0.0F));
  };
  return c.graph.map(DType::F32, gate.shape(), activate, Placement::Stored);
}

// How much each chosen expert counts.
Value shares_of(Lowering& c, Value logits, Value chosen) {
  const auto pick = [&](Value all) {
    return c.graph.map(DType::F32, chosen.shape(),
                       [&](const Index& i) { return all.at({i[0], chosen.at(i)}); });
  };
  if (!c.has_input(kRouterWeights)) return softmax(pick(logits));
  require_shape(c.input(kRouterWeights), logits.shape(), "router_weights");
  const Value given = pick(c.input(kRouterWeights));
  if (!c.node.flag("normalize_routing_weights")) return given;
  return elementwise(DType::F32, {given, reduce_axes(Reducer::Sum, given, {1})},
                     [](const auto& v) { return select(equal(v[1], 0.0F), 0.0F, v[0] / v[1]); });
}

Value mixture_of_experts(Lowering& c) {
  const Value input = c.input(0);
  const Value logits = c.input(1);
  const Dim tokens = product(part(input.shape(), 0, -1));
  const int64_t choices = c.node.integer("k", 1);
  require_shape(logits, {tokens, logits.dim(-1)}, "router_probs");
  require(choices > 0 && choices <= logits.dim(1), "cannot choose {} of {} experts", choices,
          logits.dim(1).hint());
  const Value chosen = argsort(logits, choices, true);
  const Value hidden = hidden_layer(c, reshape(input, {tokens, 1, input.dim(-1)}), chosen);
  const Value results = project(c, kSecond, hidden, chosen);
  require(results.dim(2) == input.dim(-1), "the experts' results are not as wide as the input");
  const Value shares = shares_of(c, logits, chosen);
  const auto term = [&](const Index& i, const Index& r) {
    // The CPU provider leaves out an expert whose share is not positive.
    const Expr share = shares.at({i[0], r[0]});
    return select(share <= 0.0F, 0.0F, results.at({i[0], r[0], i[1]}) * share);
  };
  return reshape(
      reduce(c.graph, Reducer::Sum, input.dtype(), {tokens, input.dim(-1)}, {choices}, term),
      input.shape());
}

}  // namespace

void add_experts(OperatorTable& t) {
  t.add_value("QMoE", mixture_of_experts, kMicrosoft)
      .ports(15)
      .reads(
          "activation_type=relu|relu2|gelu|silu|identity|swiglu|geglu activation_alpha "
          "activation_beta expert_weight_bits=2|4|8 fc1_expert_weight_bits=2|4|8 "
          "fc2_expert_weight_bits=2|4|8 fc3_expert_weight_bits=2|4|8 k normalize_routing_weights? "
          "swiglu_fusion=0|1|2 swiglu_limit swiglu_limit_after_activation?")
      .ignores(
          "accuracy_level block_size quant_type=int use_sparse_mixer=0 weights_prepacked=-1|0");
}

}  // namespace fuselage::onnx
