#include "kernels/codegen/sharing.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "base/error.h"

namespace fuselage {
namespace {

constexpr char kMark = '\x01';
constexpr size_t kMaxSharedParameters = 32;

struct OpenShader {
  Shader* shader;
  std::vector<int32_t> sizes;
};

// Leaves one mark in the text for each size.
OpenShader take_sizes(Shader& shader) {
  OpenShader open{&shader};
  std::string skeleton;
  std::string_view text = shader.wgsl;
  for (size_t mark; (mark = text.find(kMark)) != std::string_view::npos;) {
    skeleton += text.substr(0, mark + 1);
    const char* const end = std::from_chars(text.data() + mark + 1, text.data() + text.size(),
                                            open.sizes.emplace_back())
                                .ptr;
    text.remove_prefix(end - text.data());
  }
  shader.wgsl = skeleton.append(text);
  return open;
}

// Each size's values across the group, which is the same list for sizes that always agree.
std::vector<std::vector<int32_t>> columns_of(std::span<const OpenShader> group) {
  std::vector<std::vector<int32_t>> columns(group[0].sizes.size());
  for (const OpenShader& open : group) {
    for (size_t at = 0; at < columns.size(); ++at) columns[at].push_back(open.sizes[at]);
  }
  return columns;
}

void declare_parameters(Shader& shader, const Target& target) {
  if (shader.parameters.empty()) return;
  shader.wgsl += "\nstruct Sizes {";
  for (size_t i = 0; i < shader.parameters.size(); ++i) shader.wgsl += fmt::format(" p{}: i32,", i);
  shader.uniform_parameters = std::ssize(shader.parameters) * 4 > target.max_immediate_bytes;
  shader.wgsl += shader.uniform_parameters
                     ? fmt::format(" }}\n@group(0) @binding({}) var<uniform> sizes: Sizes;\n",
                                   shader.bindings.size())
                     : " }\nvar<immediate> sizes: Sizes;\n";
}

void settle_group(std::span<const OpenShader> group, const Target& target) {
  const size_t own = group[0].shader->parameters.size();
  std::vector<std::vector<int32_t>> varying;
  std::string text;
  std::string_view skeleton = group[0].shader->wgsl;
  for (const std::vector<int32_t>& column : columns_of(group)) {
    text += skeleton.substr(0, skeleton.find(kMark));
    skeleton.remove_prefix(skeleton.find(kMark) + 1);
    if (std::ranges::count(column, column[0]) == std::ssize(column)) {
      text += std::to_string(column[0]);
      continue;
    }
    const auto known = std::ranges::find(varying, column) - varying.begin();
    if (known == std::ssize(varying)) varying.push_back(column);
    text += fmt::format("sizes.p{}", own + known);
  }
  text += skeleton;
  if (!varying.empty() && own + varying.size() > kMaxSharedParameters) {
    for (const OpenShader& open : group) settle_group({&open, 1}, target);
    return;
  }
  for (size_t member = 0; member < group.size(); ++member) {
    Shader& shader = *group[member].shader;
    shader.wgsl = text;
    for (const std::vector<int32_t>& column : varying)
      shader.parameters.emplace_back(column[member]);
    declare_parameters(shader, target);
  }
}

}  // namespace

std::string open_size(int64_t value) {
  return fmt::format("{}{}", kMark, static_cast<int32_t>(value));
}

void settle_sizes(std::span<Shader* const> shaders, const Target& target, bool share) {
  HashMap<std::vector<OpenShader>> groups;
  for (Shader* shader : shaders) {
    OpenShader open = take_sizes(*shader);
    Hash key = hash_of(std::as_bytes(std::span(shader->wgsl))).add(shader->parameters.size());
    if (!share) key.add(hash_of(std::as_bytes(std::span(open.sizes))));
    groups[key].push_back(std::move(open));
  }
  for (const auto& [key, group] : groups) settle_group(group, target);
}

}  // namespace fuselage
