// Some of what the host has set has no getter, and shows only in how a session behaves. So the
// provider opens sessions of its own, on models of at most one node.
#pragma once

#include <string>

#include "base/dtype.h"
#include "ep/ort.h"

namespace fuselage::ep {

struct HelperModel {
  DType dtype = DType::F32;
  std::string input;
  bool input_is_weight = false;  // then it is an empty initializer
  std::string op;                // may be empty, where the output is the input
  std::string output;
};

// Changes `options` so that the session starts no threads, rewrites nothing and logs nothing.
Owned<OrtSession> open_helper(const HelperModel& model, OrtSessionOptions* options);

}  // namespace fuselage::ep
