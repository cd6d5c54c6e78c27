#pragma once

#include <memory>

#include "ep/ort.h"
#include "ep/run_tracker.h"
#include "plan/program.h"

namespace fuselage::ep {

// A partition as ONNX Runtime runs it: passes a kernel context's tensors to a Program.
class CompiledNode : public OrtNodeComputeInfo {
 public:
  CompiledNode(onnx::Model model, std::shared_ptr<gpu::Device> device, ProgramOptions options,
               std::shared_ptr<ProgramCounters> counters, RunTracker& runs);

  const Program& program() const { return program_; }

 private:
  void compute(OrtKernelContext* context);

  std::shared_ptr<gpu::Device> device_;
  RunTracker& runs_;
  Program program_;
};

}  // namespace fuselage::ep
