#include "onnx/updated_inputs.h"

#include <algorithm>

#include "onnx/lowering.h"

namespace fuselage::onnx {

std::vector<size_t> expose_updated_inputs(Model& model) {
  // For each input, the value that has what its memory would hold by now.
  std::map<int, int> latest;
  std::map<int, int> input_behind;
  // A change that has no name can only be seen by reading the same tensor again.
  std::map<int, int> replaced;
  for (const int input : model.inputs) latest[input] = input_behind[input] = input;

  for (Node& node : model.nodes) {
    for (Port& port : node.inputs) {
      while (replaced.contains(port.value)) port.value = replaced[port.value];
    }
    const Operator* entry = operator_table().find(node);
    if (entry == nullptr) continue;
    for (const auto& [from, to] : entry->updates) {
      if (!node.has_input(from) || !input_behind.contains(node.inputs[from].value)) continue;
      if (!node.has_output(to)) {
        node.outputs.resize(std::max(node.outputs.size(), to + 1));
        node.outputs[to] = {static_cast<int>(model.values.size()), node.inputs[from].dtype};
        model.values.push_back({.dtype = node.inputs[from].dtype});
        replaced[node.inputs[from].value] = node.outputs[to].value;
      }
      const int input = input_behind[node.inputs[from].value];
      input_behind[node.outputs[to].value] = input;
      latest[input] = node.outputs[to].value;
    }
  }

  std::vector<size_t> positions;
  for (size_t at = 0; at < model.inputs.size(); ++at) {
    const int value = latest[model.inputs[at]];
    if (value == model.inputs[at] || std::ranges::count(model.outputs, value) > 0) continue;
    model.outputs.push_back(value);
    positions.push_back(at);
  }
  return positions;
}

bool updates_inputs(const Node& node) {
  const Operator* entry = operator_table().find(node);
  return entry != nullptr && !entry->updates.empty();
}

}  // namespace fuselage::onnx
