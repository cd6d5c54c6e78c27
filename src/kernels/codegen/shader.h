#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace fuselage {

struct ShaderBinding {
  const Node* node;  // null for the fault flag
  int page;
  bool writes;
};

struct Shader {
  std::string name;
  std::string wgsl;
  std::vector<ShaderBinding> bindings;
  std::vector<Dim> parameters;
  std::vector<size_t> origin_parameters;  // those that number a node to blame for a bad index
  bool uniform_parameters = false;        // in one more binding, where immediates cannot hold them
  bool matrix_units = false;
  // Whether parameter 0 is the number of its first workgroup, so that it can run in pieces.
  bool divisible = false;
  Dim groups;
  Dim work;
  Dim turns = 1;  // how often it is dispatched; unless that is 1, parameter 0 counts them
  Dim when = 1;   // 0 in the runs that leave it out
};

}  // namespace fuselage
