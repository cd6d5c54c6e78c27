// Nodes as a newer ONNX Runtime might present them, for every entry of the operator table.
#include <gtest/gtest.h>

#include "onnx/lowering.h"

namespace fuselage::onnx {
namespace {

Node bare_node(const Operator& entry) {
  return {.domain = entry.domain, .op = entry.name, .version = entry.newest_version};
}

void expect_declined(const Node& node, const std::string& words) {
  EXPECT_NE(reason_to_decline(node).value_or("").find(words), std::string::npos)
      << node.op << " is not declined for " << words;
}

TEST(Statement, ANewVersionOrAttributeDeclines) {
  for (const auto& [key, entry] : operator_table().entries()) {
    Node node = bare_node(entry);
    node.attributes["novelty"] = int64_t{0};
    expect_declined(node, "attribute novelty");
    ++node.version;
    expect_declined(node, fmt::format("opset {}", node.version));
  }
}

TEST(Statement, ANewPortDeclines) {
  for (const auto& [key, entry] : operator_table().entries()) {
    for (const bool input : {true, false}) {
      const size_t count = input ? entry.input_count : entry.output_count;
      if (count == kAnyNumber) continue;
      Node node = bare_node(entry);
      std::vector<Port>& ports = input ? node.inputs : node.outputs;
      ports.resize(count + 2);
      EXPECT_FALSE(entry.not_understood(node)) << "ports that are left out do not count";
      ports.back() = {.value = 0, .dtype = DType::F32, .name = "novelty"};
      expect_declined(node,
                      fmt::format("{} {} (\"novelty\")", input ? "input" : "output", count + 1));
    }
  }
}

TEST(Statement, NewTextDeclines) {
  for (const auto& [key, entry] : operator_table().entries()) {
    for (const auto& [name, values] : entry.attribute_values) {
      if (name == "equation" || !entry.attributes_read.contains(name)) continue;
      Node node = bare_node(entry);
      node.attributes[name] = std::string("novelty");
      if (name == "activations") node.attributes[name] = std::vector<std::string>(3, "novelty");
      expect_declined(node, "novelty");
    }
  }
}

TEST(Statement, AnAttributeThatIsNotStatedAsReadCannotBeRead) {
  Operator entry;
  entry.reads("axis").ignores("hint");
  const Node node{.readable = &entry.attributes_read};
  EXPECT_EQ(node.integer("axis", 3), 3);
  EXPECT_THROW(node.integer("hint", 3), Error);
  EXPECT_THROW(node.has("other"), Error);
}

}  // namespace
}  // namespace fuselage::onnx
