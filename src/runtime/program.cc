#include "runtime/program.h"

#include <algorithm>
#include <random>

namespace fuselage {

Program::Program(onnx::Model model, std::shared_ptr<gpu::Device> device, ProgramOptions options,
                 std::shared_ptr<ProgramCounters> counters)
    : options_(std::move(options)),
      counters_(std::move(counters)),
      cache_(std::move(model), device, options_, *counters_),
      executor_(std::move(device), options_, *counters_),
      entropy_(std::random_device()()) {
  plan_ahead();
}

std::unique_ptr<PendingRun> Program::run(std::span<const Tensor> inputs,
                                         const OutputAllocator& allocate) {
  LiveTensors live = start_run(runs_++);
  for (size_t i = 0; i < inputs.size(); ++i)
    live.entries[cache_.tracer().model().inputs.at(i)].tensor = inputs[i];
  return executor_.run(std::move(live), std::bind_front(&PlanCache::find, &cache_), allocate);
}

LiveTensors Program::start_run(int64_t number) const {
  constexpr int64_t kMask = (1 << 30) - 1;
  LiveTensors live;
  live.entries[cache_.tracer().run_identity_value()].tensor.shape = {number & kMask,
                                                                     (number + entropy_) & kMask};
  return live;
}

void Program::plan_ahead() {
  const onnx::Model& model = cache_.tracer().model();
  LiveTensors declared = start_run(0);
  for (const int input : model.inputs) {
    const onnx::ValueInfo& info = model.values[input];
    if (!info.shape) return;
    Tensor& tensor = declared.entries[input].tensor = {info.dtype};
    for (const onnx::DeclaredDim& dim : *info.shape) {
      if (dim.size < 0) return;
      tensor.shape.push_back(dim.size);
    }
  }
  try {
    const Plan& plan = cache_.find(0, declared).loaded->plan;
    fully_planned_ =
        plan.last && std::ranges::count(plan.sizes.entries, SizeTable::Operation::Guard,
                                        &SizeTable::Entry::operation) == 0;
  } catch (const LiveTensors::NeedsInputs&) {
    // A shape depends on what an input holds, so the first run plans.
    return;
  } catch (const Error&) {
    // A branch that is never taken need not fit its inputs. If it is taken, that run fails.
    if (!options_.conditional) throw;
  }
}

}  // namespace fuselage
