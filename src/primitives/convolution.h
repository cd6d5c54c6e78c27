#pragma once

#include "primitives/product.h"
#include "primitives/window.h"

namespace fuselage {

// Operands: the input [N, C, ...] and the weights [M, C / groups, ...], both whole tensors.
struct Convolution : Primitive {
  std::string describe() const override;

  Window window;
  Dim groups;
  DType input_type = DType::Undefined;
  DType weight_type = DType::Undefined;
  ProductTerms terms;
};

// Gives [N, M, ...].
Value convolve(Value x, Value weights, const Window& window, const Dim& groups, DType dtype,
               const ProductTerms& terms = {});

}  // namespace fuselage
