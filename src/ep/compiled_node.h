#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "ep/ort.h"
#include "ep/run_tracker.h"
#include "ep/session_gpus.h"
#include "runtime/program.h"

namespace fuselage::ep {

// A partition as ONNX Runtime runs it: passes a kernel context's tensors to a Program.
class CompiledNode : public OrtNodeComputeInfo {
 public:
  struct Ports {
    std::vector<size_t> inputs;      // where the model's lie among the kernel context's
    std::vector<bool> host_outputs;  // those that the CPU will read in place
  };

  CompiledNode(onnx::Model model, std::span<const std::byte> stored_plans, const SessionGpu& gpu,
               std::shared_ptr<ProgramCounters> counters, RunTracker& runs, Ports ports);

  Program& program() { return program_; }

 private:
  void compute(OrtKernelContext* context);
  void warn_of_lost_updates();

  std::shared_ptr<gpu::Device> device_;
  gpu::AllowancePtr allowance_;
  bool has_timestamps_;
  decltype(ProgramOptions::warn) warn_;
  std::atomic<bool> warned_ = false;
  RunTracker& runs_;
  Ports ports_;
  std::vector<size_t> updated_inputs_;  // where the outputs beyond ONNX Runtime's go
  Program program_;
};

}  // namespace fuselage::ep
