// Keeps the table in docs/operators.md equal to the lowering table.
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
  if (entry.since > 7) add(fmt::format("From opset {}.", entry.since));
  if (entry.measure) add("Reads its result's size back.");
  if (entry.shapes_only) add("Also takes float64.");
  if (entry.decline) add("Declines some forms.");
  return notes;
}

std::string generated_tables() {
  std::map<std::string, std::pair<int, std::string>> domains;
  for (const auto& [key, entry] : operator_table().entries()) {
    auto& [count, rows] = domains[entry.domain.empty() ? "ai.onnx" : entry.domain];
    ++count;
    rows += fmt::format("| {} | {}|\n", entry.name, notes_on(entry));
  }
  std::string text;
  for (const auto& [domain, table] : domains) {
    text += fmt::format("\n## {} ({})\n\n| Operator | Notes |\n|---|---|\n{}", domain, table.first,
                        table.second);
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
