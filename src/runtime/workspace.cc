#include "runtime/workspace.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "runtime/dispatch.h"

namespace fuselage {
namespace {

// The GPU starts on a short first batch while the host prepares longer ones. Each batch stalls the
// GPU a little, so recorded ones, which take the host less time, grow faster.
constexpr size_t kFirstBatch = 8;
constexpr size_t kGrowth = 2;
constexpr size_t kRecordedGrowth = 16;
constexpr size_t kLargestBatch = 32;  // times the growth

// Steps with more work than this for each compute unit gain nothing from company.
constexpr double kMostSharedWork = 4096;

// A smaller workspace is not worth the time that binding its steps again would add to a Run.
constexpr int64_t kKeptWhenIdle = int64_t{16} << 20;

bool writes_between_turns(const Plan& plan) {
  return std::ranges::any_of(
      plan.steps, [](const Step& step) { return step.repeats && step.uniform_offset >= 0; });
}

void evaluate_parameters(const Step& step, std::span<const int64_t> sizes, int32_t* values) {
  for (const Size parameter : step.parameters) *values++ = static_cast<int32_t>(sizes[parameter]);
}

}  // namespace

void Workspace::reserve(gpu::BufferPtr& buffer, int64_t bytes) {
  if (buffer && buffer->capacity >= static_cast<uint64_t>(bytes)) return;
  // One that has grown will grow again, as with a cache that gains a token in each run.
  if (buffer && !options_.allowance)
    bytes = std::max(bytes,
                     std::min(bytes + bytes / 4, options_.compiler.target.max_buffer_bytes - 16));
  ++version_;
  buffer.reset();
  buffer = device_.allocate_exact(bytes, options_.allowance.get());
}

bool Workspace::has_grown_stale() {
  int64_t held = 0;
  for (const gpu::BufferPtr& slot : slots_) held += slot ? static_cast<int64_t>(slot->capacity) : 0;
  const bool stale = held > kKeptWhenIdle + 4 * std::exchange(needed_since_sweep_, 0);
  stale_sweeps_ = stale ? stale_sweeps_ + 1 : 0;
  return stale_sweeps_ >= gpu::Janitor::kIdleSweeps - 1;
}

void Workspace::prepare(const Plan& plan, std::span<const int64_t> sizes) {
  slots_.resize(std::max(slots_.size(), plan.slots.size()));
  int64_t needed = 0;
  for (size_t slot = 0; slot < plan.slots.size(); ++slot) {
    int64_t bytes = 0;
    for (const Size size : plan.slots[slot]) bytes = std::max(bytes, sizes[size]);
    reserve(slots_[slot], bytes);
    needed_since_sweep_ = std::max(needed_since_sweep_, needed += bytes);
    if (options_.poison)
      device_.write(*slots_[slot], 0, std::vector(slots_[slot]->capacity, std::byte{0xff}));
  }
  // Immediates are evaluated later, while the GPU is already at work.
  std::vector<int32_t> uniforms(plan.uniform_bytes / 4);
  for (const Step& step : plan.steps) {
    if (step.uniform_offset >= 0)
      evaluate_parameters(step, sizes, &uniforms[step.uniform_offset / 4]);
  }
  if (!uniforms.empty()) {
    reserve(uniforms_, plan.uniform_bytes);
    device_.write(*uniforms_, 0, std::as_bytes(std::span(uniforms)));
  }
  if (plan.reports_faults) reserve(fault_, 4);
  longest_plan_ = std::max(longest_plan_, plan.steps.size());
  if (bind_groups_.size() > 16 * longest_plan_ + 256) bind_groups_.clear();
}

bool Workspace::is_needless(const Step& step, const Situation& situation,
                            std::span<const int64_t> sizes) const {
  if (sizes[step.when] == 0) return true;
  const Resource& target = step.bindings.back();
  return step.plain_copy && target.kind == Resource::Kind::Output &&
         situation.callers[step.bindings.front().caller].id == situation.callers[target.caller].id;
}

const gpu::BindGroup* Workspace::bind(const LoadedPlan& loaded, size_t at,
                                      const Situation& situation) {
  const auto tensor_at = [&](const Resource& resource) {
    if (resource.kind == Resource::Kind::Slot) return whole(*slots_[resource.index]);
    if (resource.kind == Resource::Kind::Constant) return *loaded.constants[resource.index];
    return whole(resource.kind == Resource::Kind::Fault ? *fault_
                                                        : situation.callers[resource.caller]);
  };
  const Step& step = loaded.plan.steps[at];
  bindings_.clear();
  for (const Resource& resource : step.bindings)
    bindings_.push_back(page_of(tensor_at(resource), resource.page, options_.compiler.target));
  if (step.uniform_offset >= 0) {
    bindings_.push_back({uniforms_.get(), static_cast<uint64_t>(step.uniform_offset),
                         (step.parameters.size() + 3) / 4 * 16});
  }

  const gpu::PipelinePtr& pipeline = loaded.pipelines[step.shader];
  Hash key;
  key.add(reinterpret_cast<uintptr_t>(pipeline.get()));
  for (const gpu::Binding& binding : bindings_) key.add(binding.buffer->id).add(binding.offset);
  auto& entry = bind_groups_[key];
  const auto exists = [](const gpu::Binding& binding) { return binding.buffer->handle != nullptr; };
  if (!entry.second && std::ranges::all_of(bindings_, exists))
    entry = {pipeline, device_.bind(*pipeline, bindings_)};
  return entry.second.get();
}

void Workspace::set_first_parameter(const Step& step, int32_t* parameters, int64_t value) {
  const auto narrow = static_cast<int32_t>(value);
  if (step.uniform_offset >= 0) {
    device_.write(*uniforms_, step.uniform_offset, std::as_bytes(std::span(&narrow, 1)));
  } else {
    *parameters = narrow;
  }
}

void Workspace::add_paced(const Step& step, const gpu::Command& whole_step,
                          std::span<const int64_t> sizes, int32_t* parameters,
                          const std::function<void()>& flush, gpu::Pacer& pacer) {
  const int64_t groups = sizes[step.workgroups];
  const auto work = static_cast<double>(sizes[step.work]) / static_cast<double>(sizes[step.turns]);
  if (work > pacer.room() && !commands_.empty()) flush();
  if (work <= pacer.room() || !step.divisible) {
    commands_.push_back(whole_step);
    return pacer.add(work);
  }
  const double each = work / static_cast<double>(groups);
  // Fewer would leave part of the GPU idle, and so take no less time.
  const int64_t fewest = options_.compiler.target.groups_to_fill(2);
  for (int64_t first = 0, count = 0; first < groups; first += count) {
    count = std::max(static_cast<int64_t>(std::min(pacer.room() / each, 1e12)), fewest);
    // Only whole rows of workgroups stop at the end of a piece.
    if (count > kGroupsPerRow) count -= count % kGroupsPerRow;
    count = std::min(count, groups - first);
    set_first_parameter(step, parameters, first);
    commands_.push_back(dispatch_of(*whole_step.pipeline, *whole_step.bind_group, count));
    commands_.back().immediates = whole_step.immediates;
    commands_.back().continues = first > 0;
    pacer.add(each * static_cast<double>(count));
    flush();
  }
}

bool Workspace::encode(const LoadedPlan& loaded, const Situation& situation,
                       std::span<const int64_t> sizes, size_t growth,
                       const std::function<void()>& flush, gpu::Pacer* pacer) {
  const Plan& plan = loaded.plan;
  const auto limit = static_cast<size_t>(options_.max_pending_dispatches);
  size_t batch = limit > 0 ? limit : kFirstBatch;
  size_t immediates = 0;
  for (const Step& step : plan.steps) immediates += step.parameters.size() * sizes[step.turns];
  parameters_.resize(immediates);
  int32_t* parameters = parameters_.data();
  commands_.clear();
  overlap_.clear();
  if (plan.reports_faults) commands_.push_back({.target = fault_.get(), .size = 4});
  for (size_t at = 0; at < plan.steps.size(); ++at) {
    const Step& step = plan.steps[at];
    if (is_needless(step, situation, sizes)) continue;
    const gpu::BindGroup* bindings = bind(loaded, at, situation);
    if (bindings == nullptr) return false;
    gpu::Command command =
        dispatch_of(*loaded.pipelines[step.shader], *bindings, sizes[step.workgroups]);
    // Pieces and turns are not told apart, so nothing runs beside them.
    const bool alone = pacer != nullptr || step.repeats || sizes[step.workgroups] == 0;
    command.overlaps = !alone && overlap_.admit(bindings_, plan.shaders[step.shader].accesses);
    if (alone) overlap_.clear();
    for (int64_t turn = 0; turn < sizes[step.turns]; ++turn) {
      if (step.uniform_offset < 0) {
        evaluate_parameters(step, sizes, parameters);
        command.immediates = {parameters, step.parameters.size()};
      }
      if (turn > 0 && step.uniform_offset >= 0) flush();
      if (turn > 0) set_first_parameter(step, parameters, turn);
      command.continues = turn > 0;
      if (pacer != nullptr) {
        add_paced(step, command, sizes, parameters, flush, *pacer);
      } else {
        commands_.push_back(command);
      }
      parameters += command.immediates.size();
      const size_t left = plan.steps.size() - at + (sizes[step.turns] - 1 - turn);
      if (commands_.size() >= batch && (limit > 0 || left > kFirstBatch)) {
        flush();
        if (limit == 0) batch = growth * std::min(batch, kLargestBatch);
      }
    }
  }
  return true;
}

void Workspace::time(const LoadedPlan& loaded, const Situation& situation,
                     std::span<const int64_t> sizes, Replayed& result) {
  std::vector<double> times;
  const auto flush = [&] {
    std::ranges::copy(device_.time(commands_), std::back_inserter(times));
    commands_.clear();
  };
  encode(loaded, situation, sizes, kGrowth, flush);
  flush();
  auto next = times.begin();
  for (const Step& step : loaded.plan.steps) {
    if (is_needless(step, situation, sizes)) continue;
    result.nanoseconds.emplace_back(&step, std::accumulate(next, next + sizes[step.turns], 0.0));
    next += sizes[step.turns];
  }
}

std::vector<gpu::RecordingPtr> Workspace::record(const LoadedPlan& loaded, const Situation& guess) {
  if (writes_between_turns(loaded.plan)) return {};
  std::vector<gpu::RecordingPtr> recordings;
  const auto flush = [&] {
    if (!commands_.empty()) recordings.push_back(device_.record(commands_));
    commands_.clear();
  };
  try {
    std::vector<int64_t> sizes;
    if (!loaded.plan.sizes.evaluate(guess.symbols, sizes) ||
        !encode(loaded, guess, sizes, kRecordedGrowth, flush))
      return {};
  } catch (const Error&) {
    return {};  // Sizes that no run has had must not fail the one that is under way.
  }
  flush();
  if (std::ranges::count(recordings, nullptr) > 0) recordings.clear();
  return recordings;
}

Replayed Workspace::replay(const Match& match, std::span<const gpu::BufferPtr> callers,
                           Convoy* convoy, bool timed) {
  const LoadedPlanPtr& loaded = match.loaded;
  const Plan& plan = loaded->plan;
  try {
    prepare(plan, match.sizes);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::OutOfMemory || !options_.allowance) throw;
    slots_.clear();  // Earlier runs may have left them larger than this one needs.
    prepare(plan, match.sizes);
  }
  Situation now{loaded, match.symbols, {}, version_};
  now.callers.reserve(callers.size());
  for (const gpu::BufferPtr& buffer : callers) now.callers.push_back(*buffer);
  double work = 0;
  double steps = 0;
  for (const Step& step : plan.steps) {
    if (is_needless(step, now, match.sizes)) continue;
    work += static_cast<double>(match.sizes[step.work]);
    ++steps;
  }
  const Target& target = options_.compiler.target;
  const double share = loaded->pace.share_of(work, target);
  const bool paced = share > 1;
  const bool in_convoy =
      convoy != nullptr && !timed && !paced && options_.max_pending_dispatches == 0 &&
      work < kMostSharedWork * target.compute_units * steps && !writes_between_turns(plan);
  Lookahead& ahead = lookaheads_[plan.end];
  const bool foreseen = ahead.forecast.foresaw(now);
  const std::vector<gpu::RecordingPtr> recordings = std::exchange(ahead.recordings, {});

  Replayed result;
  const auto submit = [&] {
    if (!commands_.empty())
      result.last = in_convoy ? convoy->submit(commands_) : device_.submit(commands_);
    commands_.clear();
  };
  if (timed) {
    time(*loaded, now, match.sizes, result);
  } else if (paced) {
    gpu::Pacer pacer(device_, loaded->pace.per_second(target), options_.check_cancelled);
    const auto flush = [&] {
      if (commands_.empty()) return;
      submit();
      pacer.submitted(result.last);
    };
    encode(*loaded, now, match.sizes, kGrowth, flush, &pacer);
    flush();
    loaded->pace.learn(work, pacer.finish());
  } else if (in_convoy) {
    encode(*loaded, now, match.sizes, kGrowth, [] {});
  } else if (foreseen && !recordings.empty()) {
    commands_.clear();
    for (const gpu::RecordingPtr& recording : recordings) {
      submit();
      commands_.push_back({.recording = recording.get()});
    }
  } else {
    encode(*loaded, now, match.sizes, kGrowth, submit);
  }
  if (plan.reports_faults) {
    result.fault = device_.read(*fault_, 4, [&](std::span<const gpu::Command> copies) {
      commands_.insert(commands_.end(), copies.begin(), copies.end());
      submit();
      return result.last;
    });
  } else {
    submit();
  }

  result.matrix_dispatches = std::ranges::count_if(plan.steps, [&](const Step& step) {
    return step.matrix_units && match.sizes[step.when] != 0;
  });
  result.backlog = paced ? 0 : share;
  ahead.forecast.observe(std::move(now));
  // A wrong guess wastes its encoding, so there is one only after a right one.
  if (foreseen && !timed && !paced && !in_convoy)
    ahead.recordings = record(*loaded, ahead.forecast.next());
  return result;
}

}  // namespace fuselage
