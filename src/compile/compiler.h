// From a trace to a plan: rewrite, select, schedule, generate, assemble. It needs no GPU.
#pragma once

#include "compile/plan.h"
#include "select/select.h"

namespace fuselage {

struct CompilerOptions {
  Target target;
  bool fusion = true;
  bool checks = false;  // verifies the graph after each stage, and takes the plan through bytes
  ForcedChoices forced;
};

// What the compiler did, as text.
struct Listing {
  std::string logical_graph;  // after the passes
  std::string choices;
  std::string graph;  // as scheduled
};

Plan compile(onnx::Trace& trace, const CompilerOptions& options, Listing* listing = nullptr);

}  // namespace fuselage
