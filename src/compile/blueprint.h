// Layers of a network repeat, so most clusters can take the shaders of an earlier one.
#pragma once

#include <optional>

#include "graph/memory_map.h"
#include "kernels/codegen/shader.h"

namespace fuselage {

// All that a cluster's shaders depend on, apart from which tensors they bind and nodes they blame.
struct Blueprint {
  std::optional<Hash> key;         // none if a kernel does not tell its settings
  std::vector<const Node*> nodes;  // those at the same position correspond, where keys are equal
  std::vector<int64_t> origins;    // likewise
};

Blueprint blueprint_of(const Cluster& cluster, const MemoryMap& memory);

// The shaders of the cluster that `model` describes, with the tensors and origins of `own`.
std::vector<Shader> rebound(std::vector<Shader> shaders, const Blueprint& model,
                            const Blueprint& own);

}  // namespace fuselage
