#pragma once

#include <span>

#include "graph/graph.h"

namespace fuselage {

enum class Level : uint8_t { Logical, Selected };

// Throws if the graph breaks a rule that later stages rely on. `stage` is what ran last.
void verify(const Graph& graph, std::span<const Value> outputs, Level level,
            std::string_view stage);

}  // namespace fuselage
