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
      {"HardSigmoid", 2, 0.2F, 0.5F, [](X x, float a, float b) { return limit(x * a + b, 0, 1); }},
      {"LeakyRelu", 1, 0.01F, 0, [](X x, float a, float) { return select(x < 0, x * a, x); }},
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

}  // namespace fuselage::onnx
