// The working buffers and bind groups that one run at a time replays plans with.
#pragma once

#include "plan/loaded_plan.h"
#include "plan/program.h"

namespace fuselage {

struct Replay {
  const LoadedPlan& loaded;
  std::span<const int64_t> symbols;
  std::function<gpu::BufferPtr(const Place&)> caller_buffer;  // for inputs and outputs
};

struct Replayed {
  gpu::SubmissionPtr last;
  std::unique_ptr<gpu::Readback> fault;  // the complement of the failing step, or 0
  std::vector<std::pair<const Step*, double>> nanoseconds;
  int64_t matrix_dispatches = 0;
};

class Workspace {
 public:
  Workspace(gpu::Device& device, const ProgramOptions& options)
      : device_(device), options_(options) {}

  // The queue is ordered, so the next replay may start as soon as this returns.
  Replayed replay(const Replay& replay);

 private:
  void reserve(gpu::BufferPtr& buffer, int64_t bytes);
  void prepare(const Replay& replay);
  const gpu::BindGroup& bind(const gpu::PipelinePtr& pipeline);

  gpu::Device& device_;
  const ProgramOptions& options_;
  std::vector<gpu::BufferPtr> slots_;
  gpu::BufferPtr uniforms_;
  gpu::BufferPtr fault_;
  HashMap<std::pair<gpu::PipelinePtr, gpu::BindGroupPtr>> bind_groups_;
  size_t longest_plan_ = 0;
  // Kept between replays to spare allocations.
  std::vector<int32_t> parameters_;
  std::vector<gpu::Binding> bindings_;
  std::vector<gpu::Command> commands_;
};

}  // namespace fuselage
