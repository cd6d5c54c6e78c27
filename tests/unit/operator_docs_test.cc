// Keeps the table in docs/operators.md equal to the lowering table.
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "onnx/lowering.h"

namespace fuselage::onnx {
namespace {

constexpr const char* kPage = FUSELAGE_SOURCE_DIR "/docs/operators.md";
constexpr std::string_view kMarker = "<!-- The rest is generated from the lowering table. -->\n";

std::string notes_on(const Operator& entry) {
  std::string notes;
  const auto add = [&](std::string_view note) { notes += fmt::format("{} ", note); };
  if (entry.measure) add("Reads its result's size back.");
  if (entry.shapes_only) add("Also takes float64.");
  if (entry.decline) add("Declines some forms.");
  return notes;
}

std::string count_of(size_t count) { return count == kAnyNumber ? "any" : fmt::to_string(count); }

std::string attributes_of(const Operator& entry) {
  std::string text;
  for (const auto& [name, values] : entry.attribute_values) {
    const bool listed = !values.empty() && values[0] != "*";
    const std::string word = listed ? fmt::format("{}={}", name, fmt::join(values, "/")) : name;
    text += entry.attributes_read.contains(name) ? word + " " : "(" + word + ") ";
  }
  return text;
}

std::string generated_tables() {
  std::map<std::string, std::pair<int, std::string>> domains;
  for (const auto& [key, entry] : operator_table().entries()) {
    auto& [count, rows] = domains[entry.domain.empty() ? "ai.onnx" : entry.domain];
    ++count;
    rows += fmt::format("| {} | {}-{} | {} | {} | {}| {}|\n", entry.name, entry.oldest_version,
                        entry.newest_version, count_of(entry.input_count),
                        count_of(entry.output_count), attributes_of(entry), notes_on(entry));
  }
  std::string text;
  for (const auto& [domain, table] : domains) {
    text += fmt::format(
        "\n## {} ({})\n\n| Operator | Opsets | Inputs | Outputs | Attributes | Notes |\n"
        "|---|---|---|---|---|---|\n{}",
        domain, table.first, table.second);
  }
  return text;
}

TEST(OperatorDocs, MatchTheLoweringTable) {
  std::stringstream contents;
  contents << std::ifstream(kPage).rdbuf();
  const std::string page = contents.str();
  const size_t marker = page.find(kMarker);
  ASSERT_NE(marker, std::string::npos);
  const std::string expected = page.substr(0, marker + kMarker.size()) + generated_tables();
  if (std::getenv("FUSELAGE_UPDATE_DOCS") != nullptr) {
    ASSERT_TRUE(std::ofstream(kPage) << expected);
    return;
  }
  EXPECT_EQ(page, expected) << "Run this test with FUSELAGE_UPDATE_DOCS=1 to rewrite the page.";
}

}  // namespace
}  // namespace fuselage::onnx
