// Graph to graph, in the order in which they run.
#pragma once

#include <span>

#include "graph/memory_map.h"

namespace fuselage {

// Replaces product, elementwise changes, softmax, product by one attention node.
void recognize_attention(Graph& graph, std::span<const Value> outputs);
// Replaces a sum along the last axis, and a map of it and its input, by one row kernel.
void recognize_row_norms(Graph& graph, std::span<const Value> outputs);
// Turns products of one activation with several weights, such as Q, K and V, into one.
void merge_projections(Graph& graph, std::span<const Value> outputs);
// Lets each primitive pick its tiles and stages.
void refine_primitives(Graph& graph, std::span<const Value> outputs);
// Decides which maps are stored and how, and which are folded into a neighbour.
// `outputs` are distinct maps or kernels, and are stored in row-major order.
Schedule fuse(const Graph& graph, std::span<const Value> outputs, bool enabled);
// Moves small updates, such as a token's entry in a cache, into the kernel that first reads them.
void absorb_updates(Schedule& schedule, const Target& target);

}  // namespace fuselage
