#include "onnx/ops/named_activation.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "graph/math.h"

namespace fuselage::onnx {
namespace {

Expr limit(const Expr& x, float low, float high) { return minimum(maximum(x, low), high); }

const std::vector<NamedActivation>& activations() {
  using X = const Expr&;
  static const std::vector<NamedActivation> all = {
      {"Affine", 2, 1, 0, [](X x, float a, float b) { return x * a + b; }},
      {"Clip", 2, -kInfinity, kInfinity, limit},
      {"Elu", 1, 1, 0, [](X x, float a, float) { return select(x < 0, (exp(x) - 1) * a, x); }},
      {"Erf", 0, 0, 0, [](X x, float, float) { return erf(x); }},
      {"FastGelu", 0, 0, 0, [](X x, float, float) { return gelu_tanh(x); }},
      {"Gelu", 1, 0, 0, [](X x, float a, float) { return a == 0 ? gelu(x) : gelu_tanh(x); }},
      {"HardSigmoid", 2, 0.2F, 0.5F, [](X x, float a, float b) { return limit(x * a + b, 0, 1); }},
      {"HardSwish", 0, 0, 0, [](X x, float, float) { return x * limit(x / 6 + 0.5F, 0, 1); }},
      {"LeakyRelu", 1, 0.01F, 0, [](X x, float a, float) { return select(x < 0, x * a, x); }},
      {"QuickGelu", 1, 1.702F, 0, [](X x, float a, float) { return x * sigmoid(x * a); }},
      {"Relu", 0, 0, 0, [](X x, float, float) { return maximum(x, 0.0F); }},
      {"ScaledTanh", 2, 1, 1, [](X x, float a, float b) { return tanh(x * b) * a; }},
      {"Sigmoid", 0, 0, 0, [](X x, float, float) { return sigmoid(x); }},
      {"Softplus", 0, 0, 0, [](X x, float, float) { return max(x, 0.0F) + log(exp(-abs(x)) + 1); }},
      {"Softsign", 0, 0, 0, [](X x, float, float) { return x / (abs(x) + 1); }},
      {"Tanh", 0, 0, 0, [](X x, float, float) { return tanh(x); }},
      {"ThresholdedRelu", 1, 1, 0, [](X x, float a, float) { return select(x > a, x, 0.0F); }},
  };
  return all;
}

}  // namespace

NamedActivation activation_named(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const NamedActivation& activation : activations()) {
    if (std::ranges::equal(activation.name, name, {}, lower, lower)) return activation;
  }
  fail(ErrorKind::InvalidArgument, "the activation \"{}\" is not known", name);
}

NamedActivation fused_activation(const Node& node) {
  NamedActivation activation = activation_named(node.text("activation", "Affine"));
  const std::vector<float> parameters = node.reals("activation_params");
  if (!parameters.empty()) activation.alpha = parameters[0];
  if (parameters.size() > 1) activation.beta = parameters[1];
  return activation;
}

void take_fused_activation(Operator& entry) {
  entry.reads("activation=* activation_params");
  entry.decline = [earlier = entry.decline](const Node& node) {
    fused_activation(node);
    return earlier ? earlier(node) : Reason();
  };
}

}  // namespace fuselage::onnx
