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
  bool listing = false;
  Rates rates;
};

// What the compiler did, as text.
struct Listing {
  std::string logical_graph;  // after the passes
  std::string choices;
  std::string graph;  // as scheduled
};

struct Compiled {
  Plan plan;
  Listing listing;
  // The symbols that are 1 while a language model generates a token, which deserves its own plan.
  std::set<int> token_symbols;
};

Compiled compile(onnx::Trace& trace, const CompilerOptions& options);

}  // namespace fuselage
