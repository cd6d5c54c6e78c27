#include "plan/workspace.h"

#include <algorithm>

namespace fuselage {
namespace {

// The GPU starts on a short first batch while the host encodes longer ones.
constexpr size_t kFirstBatch = 8;
constexpr size_t kLargestBatch = 64;

void evaluate_parameters(const Step& step, std::span<const int64_t> symbols, int32_t* values) {
  for (const Dim& parameter : step.parameters)
    *values++ = static_cast<int32_t>(parameter.evaluate(symbols));
}

}  // namespace

void Workspace::reserve(gpu::BufferPtr& buffer, int64_t bytes) {
  if (buffer && buffer->capacity >= static_cast<uint64_t>(bytes)) return;
  // One that has grown will grow again, as with a cache that gains a token in each run.
  if (buffer)
    bytes = std::max(bytes, std::min(bytes + bytes / 4, options_.target.max_buffer_bytes - 16));
  buffer.reset();
  buffer = device_.allocate_exact(bytes);
}

void Workspace::prepare(const Replay& replay) {
  const Plan& plan = replay.loaded.plan;
  slots_.resize(std::max(slots_.size(), plan.slots.size()));
  for (size_t slot = 0; slot < plan.slots.size(); ++slot) {
    int64_t bytes = 0;
    for (const Dim& size : plan.slots[slot]) bytes = std::max(bytes, size.evaluate(replay.symbols));
    reserve(slots_[slot], bytes);
    if (options_.poison)
      device_.write(*slots_[slot], 0, std::vector(slots_[slot]->capacity, std::byte{0xff}));
  }
  // Immediates are evaluated later, while the GPU is already at work.
  size_t immediates = 0;
  std::vector<int32_t> uniforms(plan.uniform_bytes / 4);
  for (const Step& step : plan.steps) {
    if (step.uniform_offset >= 0) {
      evaluate_parameters(step, replay.symbols, &uniforms[step.uniform_offset / 4]);
    } else {
      immediates += step.parameters.size();
    }
  }
  parameters_.resize(immediates);
  if (!uniforms.empty()) {
    reserve(uniforms_, plan.uniform_bytes);
    device_.write(*uniforms_, 0, std::as_bytes(std::span(uniforms)));
  }
  commands_.clear();
  if (plan.reports_faults) {
    reserve(fault_, 4);
    commands_.push_back({.target = fault_.get(), .size = 4});
  }
  longest_plan_ = std::max(longest_plan_, plan.steps.size());
  if (bind_groups_.size() > 16 * longest_plan_ + 256) bind_groups_.clear();
}

const gpu::BindGroup& Workspace::bind(const gpu::PipelinePtr& pipeline) {
  Hash key;
  key.add(reinterpret_cast<uintptr_t>(pipeline.get()));
  for (const gpu::Binding& binding : bindings_) key.add(binding.buffer->id).add(binding.offset);
  auto& entry = bind_groups_[key];
  if (!entry.second) entry = {pipeline, device_.bind(*pipeline, bindings_)};
  return *entry.second;
}

Replayed Workspace::replay(const Replay& replay) {
  const Plan& plan = replay.loaded.plan;
  prepare(replay);
  const auto buffer_at = [&](const Place& place) -> const gpu::Buffer& {
    if (place.kind == Place::Kind::Slot) return *slots_[place.index];
    if (place.kind == Place::Kind::Constant) return *replay.loaded.constants[place.index];
    return place.kind == Place::Kind::Fault ? *fault_ : *replay.caller_buffer(place);
  };
  Replayed result;
  const auto limit = static_cast<size_t>(options_.max_pending_dispatches);
  size_t batch = limit > 0 ? limit : kFirstBatch;
  int32_t* parameters = parameters_.data();
  for (size_t at = 0; at < plan.steps.size(); ++at) {
    const Step& step = plan.steps[at];
    bindings_.clear();
    for (const Place& place : step.bindings)
      bindings_.push_back(window_of(buffer_at(place), place.window, options_.target));
    if (step.plain_copy && bindings_.front().buffer == bindings_.back().buffer) continue;
    const size_t count = step.parameters.size();
    if (step.uniform_offset >= 0)
      bindings_.push_back(
          {uniforms_.get(), static_cast<uint64_t>(step.uniform_offset), (count + 3) / 4 * 16});

    const gpu::PipelinePtr& pipeline = replay.loaded.pipelines[at];
    commands_.push_back(
        dispatch_of(*pipeline, bind(pipeline), step.groups.evaluate(replay.symbols)));
    if (step.uniform_offset < 0) {
      evaluate_parameters(step, replay.symbols, parameters);
      commands_.back().immediates = {parameters, count};
      parameters += count;
    }
    result.matrix_dispatches += static_cast<int64_t>(step.matrix_units);
    if (options_.profile) {
      result.nanoseconds.emplace_back(&step, 0);
    } else if (commands_.size() >= batch && (limit > 0 || plan.steps.size() - at > kFirstBatch)) {
      result.last = device_.submit(commands_);
      commands_.clear();
      if (limit == 0) batch = std::min(2 * batch, kLargestBatch);
    }
  }
  if (options_.profile) {
    const std::vector<double> times = device_.time(commands_);
    for (size_t i = 0; i < times.size(); ++i) result.nanoseconds[i].second = times[i];
    commands_.clear();
  }
  if (plan.reports_faults) {
    result.fault = device_.read(*fault_, 4, commands_);
  } else if (!commands_.empty()) {
    result.last = device_.submit(commands_);
  }
  return result;
}

}  // namespace fuselage
