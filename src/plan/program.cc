#include "plan/program.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <random>

#include "graph/decode.h"
#include "plan/plan_cache.h"
#include "plan/workspace.h"

namespace fuselage {
namespace {

int64_t element_count(const Tensor& tensor) {
  int64_t count = 1;
  for (const int64_t size : tensor.shape) count *= size;
  return count;
}

size_t bytes_of(const Tensor& tensor) { return byte_size(tensor.dtype, element_count(tensor)); }

// The tensors that are alive between the stretches of one run.
class LiveTensors : public onnx::Tensors {
 public:
  struct Entry {
    Tensor tensor;
    std::shared_ptr<Storage> owned;
    std::optional<std::vector<int64_t>> contents;
  };
  std::unordered_map<int, Entry> entries;

  DType dtype(int value) const override { return entries.at(value).tensor.dtype; }
  const std::vector<int64_t>& shape(int value) const override {
    return entries.at(value).tensor.shape;
  }

  const std::vector<int64_t>& contents(int value) override {
    Entry& entry = entries.at(value);
    if (entry.contents) return *entry.contents;
    if (entry.tensor.storage == nullptr) throw NeedsInputs();
    std::vector<std::byte> bytes(bytes_of(entry.tensor));
    entry.tensor.storage->read(bytes);
    entry.contents.emplace();
    for (int64_t i = 0; i < element_count(entry.tensor); ++i) {
      const Expr element = decode_element(entry.tensor.dtype, bytes, i);
      entry.contents->push_back(
          element.as_integer().value_or(std::bit_cast<int64_t>(element->real)));
    }
    return *entry.contents;
  }

  struct NeedsInputs : std::exception {};
};

class SubmittedRun : public PendingRun {
 public:
  SubmittedRun(gpu::Device& device, const onnx::Tracer& tracer)
      : device_(device), tracer_(tracer) {}

  void add(Replayed replayed) {
    if (replayed.last) last_ = std::move(replayed.last);
    backlog += replayed.backlog;
    if (replayed.fault) faults_.push_back(std::move(replayed.fault));
    for (const auto& [step, nanoseconds] : replayed.nanoseconds) {
      profile.push_back({step->name, {}, nanoseconds});
      for (const int origin : step->origins) {
        const onnx::Node& node = tracer_.node_of(origin);
        profile.back().nodes.push_back(node.name.empty() ? node.op : node.name);
      }
    }
  }

  void finish() override {
    for (const auto& readback : std::exchange(faults_, {})) {
      uint32_t fault = 0;
      readback->finish(&fault);
      if (fault != 0) {
        fail(ErrorKind::InvalidArgument, "{}: an index is out of range",
             tracer_.node_of(static_cast<int>(~fault)).label());
      }
    }
    if (last_) device_.wait(*last_);
  }

 private:
  gpu::Device& device_;
  const onnx::Tracer& tracer_;
  gpu::SubmissionPtr last_;
  std::vector<std::unique_ptr<gpu::Readback>> faults_;
};

void write_sizes(const Tensor& tensor, const std::vector<Dim>& sizes,
                 std::span<const int64_t> symbols) {
  const size_t width = bit_width(tensor.dtype) / 8;
  std::vector<std::byte> bytes(sizes.size() * width);
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t value = sizes[i].evaluate(symbols);
    std::memcpy(&bytes[i * width], &value, width);
  }
  if (!bytes.empty()) tensor.storage->write(bytes);
}

}  // namespace

class Program::Impl {
 public:
  Impl(onnx::Model model, std::shared_ptr<gpu::Device> device, ProgramOptions options,
       std::shared_ptr<ProgramCounters> counters)
      : device_(std::move(device)),
        options_(std::move(options)),
        counters_(std::move(counters)),
        cache_(std::move(model), device_, options_, *counters_) {
    for (size_t i = 0; i < this->model().outputs.size(); ++i)
      output_index_[this->model().outputs[i]] = i;
    plan_ahead();
  }

  std::unique_ptr<PendingRun> run(std::span<const Tensor> inputs, const OutputAllocator& allocate) {
    LiveTensors live;
    for (size_t i = 0; i < inputs.size(); ++i)
      live.entries[model().inputs.at(i)].tensor = inputs[i];
    identify_run(live, runs_++);
    auto pending = std::make_unique<SubmittedRun>(*device_, cache_.tracer());
    std::unique_ptr<Workspace> workspace = take_workspace();
    try {
      for (size_t start = 0; start < cache_.tracer().step_count();) {
        if (start > 0 && options_.check_cancelled) options_.check_cancelled();
        start = run_stretch(start, live, allocate, *workspace, *pending);
      }
    } catch (const Error&) {
      pending->finish();  // A bad index in an earlier stretch is the likelier cause.
      throw;
    }
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(workspace));
    return pending;
  }

  bool fully_planned() const { return fully_planned_; }

 private:
  const onnx::Model& model() const { return cache_.tracer().model(); }

  void identify_run(LiveTensors& live, int64_t number) const {
    constexpr int64_t kMask = (1 << 30) - 1;
    live.entries[cache_.tracer().run_identity_value()].tensor.shape = {number & kMask,
                                                                       (number + entropy_) & kMask};
  }

  void plan_ahead() {
    LiveTensors declared;
    identify_run(declared, 0);
    for (const int input : model().inputs) {
      const onnx::ValueInfo& info = model().values[input];
      if (!info.shape) return;
      Tensor& tensor = declared.entries[input].tensor = {info.dtype};
      for (const onnx::DeclaredDim& dim : *info.shape) {
        if (dim.size < 0) return;
        tensor.shape.push_back(dim.size);
      }
    }
    try {
      std::vector<int64_t> symbols;
      const Plan& plan = cache_.plan_for(0, declared, symbols)->plan;
      fully_planned_ = plan.end == cache_.tracer().step_count() && plan.env->guards().empty();
    } catch (const LiveTensors::NeedsInputs&) {
      // A shape depends on what an input holds, so the first run plans.
      return;
    } catch (const Error&) {
      // A branch that is never taken need not fit its inputs. If it is taken, that run fails.
      if (!options_.conditional) throw;
    }
  }

  std::unique_ptr<Workspace> take_workspace() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return std::make_unique<Workspace>(*device_, options_);
    std::unique_ptr<Workspace> workspace = std::move(idle_.back());
    idle_.pop_back();
    return workspace;
  }

  // An input that shares its buffer with an output is read from a copy.
  void separate_inputs(const LoadedPlan& loaded, const std::vector<LiveTensors::Entry>& outputs,
                       LiveTensors& live) {
    for (auto& [value, entry] : live.entries) {
      Storage* shared = entry.tensor.storage;
      for (int index = 0; shared != nullptr && index < std::ssize(outputs); ++index) {
        if (outputs[index].tensor.storage != shared) continue;
        if (!cache_.tracer().is_read_from(value, loaded.plan.end) &&
            loaded.only_copies(value, index))
          continue;
        entry.owned = std::make_shared<Storage>(device_, bytes_of(entry.tensor));
        entry.owned->copy_from(*shared, bytes_of(entry.tensor));
        entry.tensor.storage = entry.owned.get();
        break;
      }
    }
  }

  size_t run_stretch(size_t start, LiveTensors& live, const OutputAllocator& allocate,
                     Workspace& workspace, SubmittedRun& pending) {
    std::vector<int64_t> symbols;
    const std::shared_ptr<const LoadedPlan> loaded = cache_.plan_for(start, live, symbols);
    const Plan& plan = loaded->plan;
    std::vector<LiveTensors::Entry> outputs;
    for (const PlanOutput& output : plan.outputs) {
      LiveTensors::Entry& entry = outputs.emplace_back(LiveTensors::Entry{{output.dtype}});
      for (const Dim& dim : output.shape) entry.tensor.shape.push_back(dim.evaluate(symbols));
      if (const auto found = output_index_.find(output.value); found != output_index_.end()) {
        entry.tensor.storage = allocate(found->second, entry.tensor.shape);
      } else {
        entry.owned = std::make_shared<Storage>(device_, bytes_of(entry.tensor));
        entry.tensor.storage = entry.owned.get();
      }
    }
    separate_inputs(*loaded, outputs, live);

    std::vector<gpu::BufferPtr> callers;
    callers.reserve(plan.callers.size());
    for (const Place& place : plan.callers) {
      callers.push_back(place.kind == Place::Kind::Input
                            ? live.entries.at(place.index).tensor.storage->buffer()
                            : outputs[place.index].tensor.storage->buffer_to_write());
    }
    Replayed replayed = workspace.replay(loaded, symbols, callers);
    counters_->matrix_dispatches += replayed.matrix_dispatches;
    pending.add(std::move(replayed));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (const auto& sizes = plan.outputs[i].from_sizes)
        write_sizes(outputs[i].tensor, *sizes, symbols);
      if (cache_.tracer().is_read_from(plan.outputs[i].value, plan.end))
        live.entries[plan.outputs[i].value] = std::move(outputs[i]);
    }
    std::erase_if(live.entries, [&](const auto& entry) {
      return !cache_.tracer().is_read_from(entry.first, plan.end);
    });
    return plan.end;
  }

  std::shared_ptr<gpu::Device> device_;
  ProgramOptions options_;
  std::shared_ptr<ProgramCounters> counters_;
  PlanCache cache_;
  std::unordered_map<int, size_t> output_index_;
  bool fully_planned_ = false;
  std::atomic<int64_t> runs_ = 0;
  const int64_t entropy_ = std::random_device()();
  std::mutex mutex_;
  std::vector<std::unique_ptr<Workspace>> idle_;
};

Program::Program(onnx::Model model, std::shared_ptr<gpu::Device> device, ProgramOptions options,
                 std::shared_ptr<ProgramCounters> counters)
    : impl_(std::make_unique<Impl>(std::move(model), std::move(device), std::move(options),
                                   std::move(counters))) {}

Program::~Program() = default;

bool Program::fully_planned() const { return impl_->fully_planned(); }

std::unique_ptr<PendingRun> Program::run(std::span<const Tensor> inputs,
                                         const OutputAllocator& allocate) {
  return impl_->run(inputs, allocate);
}

}  // namespace fuselage
