#include "runtime/executor.h"

#include <algorithm>
#include <cstring>

#include "runtime/workspace.h"

namespace fuselage {
namespace {

// Two threads would only take turns, with the GPU idle in between.
constexpr size_t kFewestInConvoy = 3;

bool is_kept(const Plan& plan, int value) { return std::ranges::binary_search(plan.kept, value); }

void write_sizes(const Tensor& tensor, const std::vector<Size>& elements,
                 std::span<const int64_t> sizes) {
  const size_t width = bit_width(tensor.dtype) / 8;
  std::vector<std::byte> bytes(elements.size() * width);
  for (size_t i = 0; i < elements.size(); ++i)
    std::memcpy(&bytes[i * width], &sizes[elements[i]], width);
  if (!bytes.empty()) tensor.storage->write(bytes);
}

}  // namespace

bool Match::measure(const Plan& plan, onnx::Tensors& tensors) {
  symbols.clear();
  for (const onnx::Probe& probe : plan.probes) {
    if (probe.contents) {
      // Checked first, so that a tensor of another size is never read back.
      int64_t count = 1;
      for (const int64_t size : tensors.shape(probe.value)) count *= size;
      if (count != static_cast<int64_t>(probe.count)) return false;
    }
    const std::vector<int64_t>& values =
        probe.contents ? tensors.contents(probe.value) : tensors.shape(probe.value);
    if (values.size() != probe.count) return false;
    symbols.insert(symbols.end(), values.begin(), values.end());
  }
  return plan.sizes.evaluate(symbols, sizes);
}

class Executor::SubmittedRun : public PendingRun {
 public:
  explicit SubmittedRun(Executor& executor) : executor_(executor) {
    const std::scoped_lock lock(executor_.mutex_);
    ++executor_.unfinished_[thread_];
    executor_.convoy_.set_threads(executor_.unfinished_.size());
    crowded_ = executor_.unfinished_.size() >= kFewestInConvoy;
  }
  ~SubmittedRun() override {
    const std::scoped_lock lock(executor_.mutex_);
    if (--executor_.unfinished_[thread_] == 0) executor_.unfinished_.erase(thread_);
  }
  SubmittedRun(const SubmittedRun&) = delete;
  SubmittedRun& operator=(const SubmittedRun&) = delete;

  bool crowded() const { return crowded_; }

  void add(const LoadedPlanPtr& loaded, Replayed replayed) {
    if (replayed.last) last_ = std::move(replayed.last);
    backlog += replayed.backlog;
    if (replayed.fault) faults_.emplace_back(loaded, std::move(replayed.fault));
    for (const auto& [step, nanoseconds] : replayed.nanoseconds) {
      profile.push_back({step->name, {}, nanoseconds});
      for (const int origin : step->origins) {
        const onnx::Origin& node = loaded->plan.origins[origin];
        profile.back().nodes.push_back(node.name.empty() ? node.op : node.name);
        profile.back().operators.push_back(node.op);
      }
    }
  }

  void finish() override {
    for (const auto& [loaded, readback] : std::exchange(faults_, {})) {
      uint32_t fault = 0;
      readback->finish(&fault);
      require(fault == 0, "{}: an index is out of range",
              fault == 0 ? "" : loaded->plan.origins.at(~fault).label());
    }
    if (last_) executor_.device_->wait(*last_);
  }

 private:
  Executor& executor_;
  std::thread::id thread_ = std::this_thread::get_id();
  bool crowded_ = false;
  gpu::SubmissionPtr last_;
  std::vector<std::pair<LoadedPlanPtr, std::unique_ptr<gpu::Readback>>> faults_;
};

Executor::Executor(std::shared_ptr<gpu::Device> device, const ProgramOptions& options,
                   ProgramCounters& counters)
    : device_(std::move(device)),
      options_(options),
      counters_(counters),
      convoy_(*device_),
      chore_(device_->janitor().add(
          [this](gpu::Janitor::Sweep sweep) { release_workspaces(sweep); })) {}

Executor::~Executor() = default;

std::unique_ptr<PendingRun> Executor::run(LiveTensors live, const PlanFinder& find_plan,
                                          const OutputAllocator& allocate, bool timed) {
  std::vector<Storage*> inputs;
  for (const auto& [value, entry] : live.entries) {
    if (entry.tensor.storage != nullptr) inputs.push_back(entry.tensor.storage);
  }
  Storage::clear_unwritten(*device_, inputs);
  auto pending = std::make_unique<SubmittedRun>(*this);
  try {
    for (Match match = find_plan(0, live);; match = find_plan(match.loaded->plan.end, live)) {
      pending->stalled |= match.stalled;
      run_stretch(match, live, allocate, *pending, timed || options_.profile);
      if (match.loaded->plan.last) break;
      if (options_.check_cancelled) options_.check_cancelled();
    }
  } catch (const Error&) {
    pending->finish();  // A bad index in an earlier stretch is the likelier cause.
    throw;
  }
  return pending;
}

std::unique_ptr<Workspace> Executor::take_workspace() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<Workspace>(*device_, options_);
  std::unique_ptr<Workspace> workspace = std::move(idle_.back());
  idle_.pop_back();
  return workspace;
}

void Executor::release_workspaces(gpu::Janitor::Sweep sweep) {
  std::vector<std::unique_ptr<Workspace>> released;  // after the lock
  const std::scoped_lock lock(mutex_);
  for (std::unique_ptr<Workspace>& workspace : idle_) {
    if (sweep == gpu::Janitor::Sweep::Everything ||
        (!options_.keep_buffers && workspace->has_grown_stale()))
      released.push_back(std::move(workspace));
  }
  std::erase(idle_, nullptr);
}

// An input that shares its buffer with an output is read from a copy.
void Executor::separate_inputs(const LoadedPlan& loaded,
                               const std::vector<LiveTensors::Entry>& outputs, LiveTensors& live) {
  for (auto& [value, entry] : live.entries) {
    Storage* shared = entry.tensor.storage;
    for (int index = 0; shared != nullptr && index < std::ssize(outputs); ++index) {
      if (outputs[index].tensor.storage != shared) continue;
      if (!is_kept(loaded.plan, value) && loaded.only_copies(value, index)) {
        shared->buffer();  // It is read through the output, so a new one must get its zeros now.
        continue;
      }
      entry.owned = std::make_shared<Storage>(device_, bytes_of(entry.tensor), options_.allowance);
      entry.owned->copy_from(*shared, bytes_of(entry.tensor));
      entry.tensor.storage = entry.owned.get();
      break;
    }
  }
}

void Executor::run_stretch(const Match& match, LiveTensors& live, const OutputAllocator& allocate,
                           SubmittedRun& pending, bool timed) {
  const Plan& plan = match.loaded->plan;
  std::vector<LiveTensors::Entry> outputs;
  for (const PlanOutput& output : plan.outputs) {
    LiveTensors::Entry& entry = outputs.emplace_back(LiveTensors::Entry{{output.dtype}});
    for (const Size size : output.shape) entry.tensor.shape.push_back(match.sizes[size]);
    if (output.output >= 0) {
      entry.tensor.storage = allocate(output.output, entry.tensor.shape);
    } else {
      entry.owned = std::make_shared<Storage>(device_, bytes_of(entry.tensor), options_.allowance);
      entry.tensor.storage = entry.owned.get();
    }
  }
  separate_inputs(*match.loaded, outputs, live);

  std::vector<gpu::BufferPtr> callers;
  callers.reserve(plan.callers.size());
  for (const Resource& resource : plan.callers) {
    callers.push_back(resource.kind == Resource::Kind::Input
                          ? live.entries.at(resource.index).tensor.storage->buffer()
                          : outputs[resource.index].tensor.storage->buffer_to_write());
  }
  // Taken last, so that until now it could make way for the tensors.
  std::unique_ptr<Workspace> workspace = take_workspace();
  Replayed replayed =
      workspace->replay(match, callers, pending.crowded() ? &convoy_ : nullptr, timed);
  {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(workspace));
  }
  counters_.matrix_dispatches += replayed.matrix_dispatches;
  pending.add(match.loaded, std::move(replayed));

  std::erase_if(live.entries, [&](const auto& entry) { return !is_kept(plan, entry.first); });
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const auto& elements = plan.outputs[i].from_sizes)
      write_sizes(outputs[i].tensor, *elements, match.sizes);
    if (is_kept(plan, plan.outputs[i].value))
      live.entries[plan.outputs[i].value] = std::move(outputs[i]);
  }
}

}  // namespace fuselage
