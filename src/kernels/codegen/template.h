#pragma once

#include <map>
#include <string>
#include <string_view>

namespace fuselage {

using TemplateValues = std::map<std::string, std::string, std::less<>>;

// The text of a .wgsl file, by its path under src/kernels.
std::string_view embedded_shader(std::string_view name);

// Expands `${NAME}`, and these lines:
//   #if NAME, #if !NAME, #else, #end     a value of 0 is false
//   #repeat i NAME, #end                 `${i}` counts from 0; NAME may also be a number
//   #include path
// Lines that are only a comment are dropped.
std::string render(std::string_view text, TemplateValues values);

// Writes out each `alias` that starts a line. naga takes an alias for a type of its own, and then
// defines that type's HLSL helpers twice.
std::string without_aliases(std::string wgsl);

}  // namespace fuselage
