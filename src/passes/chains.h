// Looking through chains of maps, for the passes that recognise patterns.
#pragma once

#include "graph/graph.h"

namespace fuselage {

using NodeTest = std::function<bool(const Node&)>;

// A node that passes `wanted` and that `body` reads, directly or through a few maps of about its
// size.
const Node* find_source(const Expr& body, const NodeTest& wanted);

// Inlines the maps between `body` and `source`, and puts Arg `arg` for the element of `source` at
// flat `position`. Gives nothing if another element is read that way.
std::optional<Expr> in_terms_of(const Expr& body, const Node& source, const Expr& position,
                                int arg = 0);

// Inlines the first few maps that `body` reads, to show what it depends on.
Expr with_maps_opened(const Expr& body);

Expr without_roundings(const Expr& expr);

}  // namespace fuselage
