#pragma once

#include "graph/graph.h"

namespace fuselage {

// Computed as a map is. Being a primitive keeps it from shape arithmetic, which would pin the
// stream.
struct Noise : Primitive {
  std::string describe() const override { return "noise"; }
};

// F32 noise that is a function of `seed`, `stream` and the element's position alone.
struct NoiseKey {
  uint32_t seed;
  Dim stream;
};

Value uniform_noise(Graph& graph, const Shape& shape, const NoiseKey& key);  // in [0, 1)
Value normal_noise(Graph& graph, const Shape& shape, const NoiseKey& key);

}  // namespace fuselage
