// One partition of a model, ready to run: the entry to the compiler.
#pragma once

#include "runtime/executor.h"
#include "runtime/plan_cache.h"

namespace fuselage {

class Program {
 public:
  // Compiles at once where the input shapes are fixed.
  Program(onnx::Model model, std::shared_ptr<gpu::Device> device, ProgramOptions options,
          std::shared_ptr<ProgramCounters> counters);

  // Whether one plan, already made, serves every run whose inputs have their declared shapes.
  bool fully_planned() const { return fully_planned_; }

  // Submits the work without waiting for it. Safe from many threads. The result may outlive the
  // tensors, but not the program.
  std::unique_ptr<PendingRun> run(std::span<const Tensor> inputs, const OutputAllocator& allocate);

 private:
  LiveTensors start_run(int64_t number) const;
  void plan_ahead();

  ProgramOptions options_;
  std::shared_ptr<ProgramCounters> counters_;
  PlanCache cache_;
  Executor executor_;
  bool fully_planned_ = false;
  std::atomic<int64_t> runs_ = 0;
  int64_t entropy_;
};

}  // namespace fuselage
