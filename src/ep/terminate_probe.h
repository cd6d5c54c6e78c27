#pragma once

#include <memory>

#include "ep/ort.h"

namespace fuselage::ep {

// Reads the terminate flag of a RunOptions. The C API has no getter for it, but a Run with those
// options fails if it is set, so this runs a model of one node on no data. For one thread at a
// time.
class TerminateProbe {
 public:
  TerminateProbe();
  ~TerminateProbe();

  // False also where ONNX Runtime will not say.
  bool is_set(const OrtRunOptions* options);

 private:
  class Session;
  std::unique_ptr<Session> session_;
  int uses_ = 0;
};

}  // namespace fuselage::ep
