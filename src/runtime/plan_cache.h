#pragma once

#include <list>
#include <mutex>

#include "runtime/executor.h"

namespace fuselage {

// Finds a plan whose guards hold, or builds one. Safe from many threads.
class PlanCache {
 public:
  PlanCache(onnx::Model model, std::shared_ptr<gpu::Device> device, const ProgramOptions& options,
            ProgramCounters& counters);

  const onnx::Tracer& tracer() const { return tracer_; }
  // For the stretch that begins at task `start`.
  Match find(size_t start, onnx::Tensors& tensors);

 private:
  LoadedPlanPtr build(size_t start, onnx::Tensors& tensors);

  onnx::Tracer tracer_;
  const ProgramOptions& options_;
  CompilerOptions compiler_;  // less what the device turns out not to do
  LoadContext loading_;
  ProgramCounters& counters_;
  std::mutex mutex_;
  std::unordered_map<size_t, std::list<LoadedPlanPtr>> plans_;  // latest first
};

}  // namespace fuselage
