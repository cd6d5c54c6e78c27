// Lets layers that differ only in size run the same pipeline.
#pragma once

#include <span>
#include <string>

#include "base/target.h"
#include "kernels/codegen/shader.h"

namespace fuselage {

// Stands for a constant size in a shader's text until `settle_sizes`.
std::string open_size(int64_t value);

// Writes each open size as a number, or, with `share`, makes it a parameter where shaders that are
// otherwise the same disagree on it. Then declares the parameters.
void settle_sizes(std::span<Shader* const> shaders, const Target& target, bool share);

}  // namespace fuselage
