#pragma once

#include "compile/plan.h"
#include "compile/schedule.h"
#include "kernels/writer.h"

namespace fuselage {

// Positions of clusters, none of which needs another.
using Wave = std::vector<size_t>;

// The results of a trace that steps compute, each with its position among those results.
using ComputedOutputs = std::unordered_map<const Node*, int>;

// Gives every tensor of each cluster's shaders a place. `recipe` stands for all that
// decides the bits of a computed constant, other than the graph.
Plan assemble(const onnx::Trace& trace, const ComputedOutputs& outputs, const Schedule& schedule,
              std::vector<std::vector<Shader>> shaders, std::span<const Wave> waves,
              const Hash& recipe);

Dim bytes_of(const Node& node);

}  // namespace fuselage
