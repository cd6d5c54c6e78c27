#include "primitives/convolution.h"

#include "base/error.h"

namespace fuselage {

std::string Convolution::describe() const {
  return fmt::format("convolution{}, {} groups, strides {}, dilations {}, pads {}", terms.text(),
                     groups.text(), formula_of(window.strides), formula_of(window.dilations),
                     formula_of(window.pads_before));
}

Value convolve(Value x, Value weights, const Window& window, const Dim& groups, DType dtype,
               const ProductTerms& terms) {
  const auto convolution = std::make_shared<Convolution>();
  convolution->window = window;
  convolution->groups = groups;
  convolution->input_type = x.dtype();
  convolution->weight_type = weights.dtype();
  convolution->terms = terms;
  return x.graph().apply(convolution, dtype, join({x.dim(0), weights.dim(0)}, window.output),
                         {Operand(x), Operand(weights)});
}

}  // namespace fuselage
