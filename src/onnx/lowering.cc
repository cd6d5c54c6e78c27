#include "onnx/lowering.h"

#include <algorithm>

namespace fuselage::onnx {

Value Lowering::input(size_t index) const {
  require(has_input(index), "input {} is missing", index);
  return inputs[index];
}

std::optional<std::vector<Dim>> Lowering::integers(size_t index, std::string_view attribute) const {
  if (has_input(index)) return integers(index);
  if (!node.has(attribute)) return {};
  const std::vector<int64_t> values = node.integers(attribute);
  return std::vector<Dim>(values.begin(), values.end());
}

std::vector<Dim> Lowering::float_bits(Value x) const {
  require(is_float(x.dtype()), "expected floats, not {}", name_of(x.dtype()));
  return host.float_bits(x);
}

Dim Lowering::integer(size_t index) const {
  require(input(index).size() == 1, "input {} must have exactly one element", index);
  return integers(index)[0];
}

Expr Lowering::scalar(size_t index) const {
  require(input(index).size() == 1, "input {} must have exactly one element", index);
  return input(index).at(Index(input(index).rank(), 0));
}

void Lowering::set(size_t index, Value value) {
  if (index >= outputs.size()) outputs.resize(index + 1);
  outputs[index] = value;
}

std::vector<int> axes_of(const std::vector<Dim>& axes, int rank) {
  std::vector<int> result;
  for (const Dim& axis : axes) {
    const int normal = normalize_axis(axis.pin(), rank);
    require(std::ranges::count(result, normal) == 0, "axis {} is given twice", normal);
    result.push_back(normal);
  }
  return result;
}

Value constant_of(Graph& graph, const Weight& weight) {
  return graph.weight(weight.identity, weight.dtype, {weight.shape.begin(), weight.shape.end()},
                      weight.read);
}

}  // namespace fuselage::onnx
