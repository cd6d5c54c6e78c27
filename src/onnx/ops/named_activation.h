// The activations that recurrent and fused operators name in their attributes.
#pragma once

#include <string_view>

#include "onnx/lowering.h"

namespace fuselage::onnx {

struct NamedActivation {
  std::string_view name;
  int parameter_count;
  float alpha;
  float beta;
  Expr (*formula)(const Expr& x, float alpha, float beta);

  Expr operator()(const Expr& x) const { return formula(x, alpha, beta); }
};

// With its default parameters. Case is ignored, and an unknown name is an error.
NamedActivation activation_named(std::string_view name);
// What the attributes `activation` and `activation_params` say; the identity if there are none.
NamedActivation fused_activation(const Node& node);
// States those attributes, and declines an activation that is not known.
void take_fused_activation(Operator& entry);

}  // namespace fuselage::onnx
