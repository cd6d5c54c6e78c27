// The activations that recurrent operators and FusedConv name in their attributes.
#pragma once

#include <string_view>

#include "graph/expr.h"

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

}  // namespace fuselage::onnx
