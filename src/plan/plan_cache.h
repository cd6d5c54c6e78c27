#pragma once

#include <list>
#include <mutex>

#include "plan/loaded_plan.h"
#include "plan/program.h"

namespace fuselage {

// Finds a plan whose guards hold, or builds one. Safe from many threads.
class PlanCache {
 public:
  PlanCache(onnx::Model model, std::shared_ptr<gpu::Device> device, const ProgramOptions& options,
            ProgramCounters& counters);

  const onnx::Tracer& tracer() const { return tracer_; }
  // For the stretch that starts at step `start`. `symbols` receives the values of its symbols.
  std::shared_ptr<const LoadedPlan> plan_for(size_t start, onnx::Tensors& tensors,
                                             std::vector<int64_t>& symbols);

 private:
  std::shared_ptr<const LoadedPlan> build(size_t start, onnx::Tensors& tensors);
  void dump(const Plan& plan, const std::string& graph_text, int64_t number) const;

  onnx::Tracer tracer_;
  std::shared_ptr<gpu::Device> device_;
  const ProgramOptions& options_;
  Target target_;
  ProgramCounters& counters_;
  std::mutex mutex_;
  ConstantCache constants_;
  std::unordered_map<size_t, std::list<std::shared_ptr<const LoadedPlan>>> plans_;  // latest first
};

}  // namespace fuselage
