// Brings small dispatches of independent branches together, so that the GPU can overlap them.
#pragma once

#include "compile/assemble.h"

namespace fuselage {

// Has each cluster once. `shaders` are their variants. With a `reach` of 0 the order is theirs.
std::vector<Wave> form_waves(std::span<const Cluster> clusters,
                             std::span<const std::vector<Shader>> shaders, const Target& target,
                             const ComputedOutputs& outputs, size_t reach);

}  // namespace fuselage
