// What an entry of the operator table states that it understands, and holding a node against that.
#include <algorithm>

#include "onnx/lowering.h"

namespace fuselage::onnx {
namespace {

std::vector<std::string> split_text(std::string_view text, char separator) {
  std::vector<std::string> pieces(1);
  for (const char letter : text) {
    if (letter == separator) {
      pieces.emplace_back();
    } else {
      pieces.back() += letter;
    }
  }
  return pieces;
}

// Gives the attribute's name.
std::string state_attribute(Operator& entry, const std::string& word) {
  const size_t end = word.find_first_of("=?");
  std::string name = word.substr(0, end);
  std::vector<std::string> values;
  if (end != std::string::npos)
    values = split_text(word[end] == '?' ? "0|1" : word.substr(end + 1), '|');
  if (!entry.attribute_values.emplace(name, std::move(values)).second)
    fail(ErrorKind::Internal, "{} states attribute {} twice", entry.name, name);
  return name;
}

Reason surplus_port(const std::vector<Port>& ports, size_t count, std::string_view kind) {
  for (size_t index = count; index < ports.size(); ++index) {
    if (ports[index].value >= 0)
      return fmt::format("its {} {} (\"{}\") is not implemented", kind, index, ports[index].name);
  }
  return {};
}

// The values to look for among those stated. Text must be stated; other types only may be.
std::vector<std::string> spelled_values(const Attribute& attribute, bool restricted) {
  if (const auto* text = std::get_if<std::string>(&attribute)) return {*text};
  if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute)) return *texts;
  if (!restricted) return {};
  if (const auto* number = std::get_if<int64_t>(&attribute)) return {fmt::to_string(*number)};
  if (const auto* number = std::get_if<float>(&attribute)) return {fmt::to_string(*number)};
  return {"a list or tensor"};
}

}  // namespace

Operator& Operator::opsets(int oldest, int newest) {
  oldest_version = oldest;
  newest_version = newest;
  return *this;
}

Operator& Operator::low_bits() {
  takes_low_bits = true;
  return *this;
}

Operator& Operator::float64() {
  takes_float64 = true;
  return *this;
}

Operator& Operator::ports(size_t inputs, size_t outputs) {
  input_count = inputs;
  output_count = outputs;
  return *this;
}

Operator& Operator::reads(std::string_view attributes) {
  for (const std::string& word : split_text(attributes, ' '))
    attributes_read.insert(state_attribute(*this, word));
  return *this;
}

Operator& Operator::ignores(std::string_view attributes) {
  for (const std::string& word : split_text(attributes, ' ')) state_attribute(*this, word);
  return *this;
}

Reason Operator::not_understood(const Node& node) const {
  if (node.version < oldest_version || node.version > newest_version)
    return fmt::format("its opset {} form is not implemented", node.version);
  if (Reason reason = surplus_port(node.inputs, input_count, "input")) return reason;
  if (Reason reason = surplus_port(node.outputs, output_count, "output")) return reason;
  for (const auto& [attribute, given] : node.attributes) {
    // A hint for reusing memory, which most operators had before opset 6.
    if (attribute == "consumed_inputs" && node.domain.empty() && node.version < 6) continue;
    const auto stated = attribute_values.find(attribute);
    if (stated == attribute_values.end())
      return fmt::format("its attribute {} is not implemented", attribute);
    const std::vector<std::string>& values = stated->second;
    if (std::ranges::count(values, "*") > 0) continue;
    for (const std::string& value : spelled_values(given, !values.empty())) {
      if (std::ranges::count(values, value) == 0)
        return fmt::format("its attribute {} is not implemented for \"{}\"", attribute, value);
    }
  }
  return {};
}

}  // namespace fuselage::onnx
