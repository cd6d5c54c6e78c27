// 64-bit integers as pairs of words, for devices that lack them. See kernels/wide.wgsl.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/expr.h"

namespace fuselage {

// The WGSL for `expr` on `args`, or nothing where the usual form also serves for pairs.
std::optional<std::string> emulate_wide(const Expr& expr, const std::vector<std::string>& args);

}  // namespace fuselage
