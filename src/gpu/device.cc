#include "gpu/device.h"

#include <algorithm>

#include "base/error.h"
#include "gpu/buffer_pool.h"
#include "gpu/carpool.h"
#include "gpu/context.h"
#include "gpu/pipeline_cache.h"
#include "gpu/readback.h"
#include "gpu/uploader.h"

namespace fuselage::gpu {
namespace {

// A query set holds 4,096 timestamps.
constexpr size_t kTimedCommandsPerSubmission = 2048;
// Asking for the budget takes a system call.
constexpr uint64_t kLeastBudgetedBytes = uint64_t{8} << 20;
constexpr int64_t kInjectedBudget = int64_t{64} << 20;

struct OwnedBindGroup : BindGroup {
  std::shared_ptr<Context> context;
  Handle<FbBindGroup, fb_bind_group_release> owner;
};

class BridgeDevice final : public Device {
 public:
  explicit BridgeDevice(std::shared_ptr<Context> context)
      : context_(std::move(context)),
        tensors_(std::make_shared<BufferPool>(context_, BufferKind::Storage)),
        readback_stages_(std::make_shared<BufferPool>(context_, BufferKind::Readback)),
        team_(std::make_shared<CopyTeam>(CopyTeam::default_helpers())),
        uploader_(context_, team_),
        carpool_(std::bind_front(&Device::submit, this)),
        findings_(context_->adapter(), context_->faults()),
        pipelines_(context_),
        chore_(janitor_.add([this](Janitor::Sweep sweep) { tidy(sweep); })) {}

  const Target& target() const override { return context_->adapter().target; }
  const Counters& counters() const override { return context_->counters(); }
  bool lost() const override { return context_->lost(); }
  Findings& findings() override { return findings_; }
  Janitor& janitor() override { return janitor_; }

  Budget budget() const override {
    FbBudget budget{};
    fb_device_budget(context_->device(), &budget);
    if (context_->faults().is_set(Fault::SmallBudget))
      return {kInjectedBudget, counters().bytes_held};
    return {static_cast<int64_t>(budget.limit), static_cast<int64_t>(budget.used)};
  }

  BufferPtr allocate(uint64_t bytes, Allowance* allowance) override {
    check_size(bytes);
    const uint64_t capacity = std::min(size_class(bytes), largest_buffer());
    return charged(capacity, allowance, [&] {
      return tensors_->take(capacity, [&] { make_room(capacity, allowance); });
    });
  }

  BufferPtr allocate_exact(uint64_t bytes, Allowance* allowance) override {
    check_size(bytes);
    const uint64_t capacity = round_up(std::max<uint64_t>(bytes, 1), 16);
    return charged(capacity, allowance, [&] {
      make_room(capacity, allowance);
      return context_->create_buffer(capacity, BufferKind::Storage);
    });
  }

  void keep_idle_buffers() override { keeps_idle_ = true; }

  void trim() override {
    tensors_->trim();
    readback_stages_->trim();
    uploader_.trim();
  }

  void write(const Buffer& buffer, uint64_t offset, std::span<const std::byte> bytes) override {
    uploader_.write(buffer, offset, bytes);
  }

  std::unique_ptr<Readback> read(const Buffer& buffer, uint64_t bytes,
                                 const Submit& submit) override {
    return start_readback(context_, *readback_stages_, team_, buffer, bytes,
                          submit ? submit : std::bind_front(&Carpool::submit, &carpool_));
  }

  std::vector<PipelinePtr> compile(std::span<const PipelineSource> sources, bool checked) override {
    return pipelines_.compile(sources, checked);
  }

  void add_binaries(std::span<PipelineSource> sources, bool checked) override {
    pipelines_.add_binaries(sources, checked);
  }

  BindGroupPtr bind(const Pipeline& pipeline, std::span<const Binding> bindings) override {
    std::vector<FbBinding> bridged;
    bridged.reserve(bindings.size());
    for (const Binding& binding : bindings) {
      bridged.push_back({binding.buffer->handle, binding.offset, binding.size});
    }
    auto group = std::make_shared<OwnedBindGroup>();
    group->context = context_;
    check(fb_bind_group_create(context_->device(), pipeline.handle, bridged.data(), bridged.size(),
                               &group->handle),
          "binding buffers");
    group->owner.reset(group->handle);
    ++context_->counters().bind_groups_created;
    return group;
  }

  RecordingPtr record(std::span<const Command> commands) override {
    return context_->record(commands);
  }

  SubmissionPtr submit(std::span<const Command> commands) override {
    return context_->submit(commands);
  }

  void wait(const Submission& submission, Waiting waiting) override {
    context_->wait(submission, true, waiting);
  }

  std::vector<double> time(std::span<const Command> commands) override {
    if (!context_->adapter().timestamps) {
      fail(ErrorKind::Unsupported, "profiling needs timestamp queries, which \"{}\" lacks",
           context_->adapter().name);
    }
    float period = 0;
    check(fb_timestamp_period(context_->device(), &period), "reading the timestamp period");
    std::vector<double> nanoseconds;
    while (!commands.empty()) {
      const auto batch = commands.first(std::min(commands.size(), kTimedCommandsPerSubmission));
      const std::vector<uint64_t> ticks = timestamps_of(batch);
      for (size_t i = 0; i < ticks.size(); i += 2) {
        nanoseconds.push_back(static_cast<double>(std::max(ticks[i + 1], ticks[i]) - ticks[i]) *
                              period);
      }
      commands = commands.subspan(batch.size());
    }
    return nanoseconds;
  }

 private:
  uint64_t largest_buffer() const { return target().max_buffer_bytes / 16 * 16; }

  void check_size(uint64_t bytes) const {
    if (bytes <= largest_buffer()) return;
    fail(ErrorKind::OutOfMemory, "a tensor of {} bytes exceeds this GPU's buffer limit of {} bytes",
         bytes, largest_buffer());
  }

  void tidy(Janitor::Sweep sweep) {
    if (sweep == Janitor::Sweep::Everything) return trim();
    if (keeps_idle_) return;
    tensors_->age();
    readback_stages_->age();
  }

  // Idle buffers must not be what takes a session past its limit, or the process past its budget.
  void make_room(uint64_t capacity, const Allowance* allowance) {
    const auto idle = static_cast<int64_t>(tensors_->idle_bytes());
    if (allowance != nullptr && idle > allowance->left()) return tensors_->trim();
    if (capacity < kLeastBudgetedBytes || idle == 0) return;
    const auto [limit, used] = budget();
    if (limit > 0 && used + static_cast<int64_t>(capacity) > limit) tensors_->trim();
  }

  template <typename Allocate>
  BufferPtr charged(uint64_t capacity, Allowance* allowance, const Allocate& allocate_buffer) {
    if (allowance == nullptr) return retry_after_trim(allocate_buffer);
    const auto bytes = static_cast<int64_t>(capacity);
    if (bytes > allowance->left()) janitor_.sweep_everything();
    std::shared_ptr<void> charge = allowance->take(bytes);
    if (!charge) {
      fail(ErrorKind::OutOfMemory,
           "out of GPU memory: {} more bytes are needed, and {} are left of the {} that the option "
           "gpuMemoryLimit or gpu_mem_limit allows",
           bytes, std::max<int64_t>(allowance->left(), 0), allowance->limit());
    }
    const auto both = std::make_shared<std::pair<std::shared_ptr<void>, BufferPtr>>(
        std::move(charge), retry_after_trim(allocate_buffer));
    return {both, both->second.get()};
  }

  template <typename Allocate>
  BufferPtr retry_after_trim(const Allocate& allocate_buffer) {
    try {
      return allocate_buffer();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::OutOfMemory) throw;
      const int64_t held = counters().bytes_held;
      janitor_.sweep_everything();
      if (counters().bytes_held >= held) throw;
    }
    // The driver gets a buffer's memory back only when the work that used it has finished.
    context_->wait(*submit({}));
    return allocate_buffer();
  }

  std::vector<uint64_t> timestamps_of(std::span<const Command> commands) {
    std::vector<uint64_t> ticks(2 * std::ranges::count_if(commands, [](const Command& c) {
                                  return c.pipeline != nullptr;
                                }));
    const uint64_t bytes = ticks.size() * sizeof(uint64_t);
    const BufferPtr results = context_->create_buffer(bytes + 16, BufferKind::Timestamps);
    context_->submit(commands, results.get());
    read(*results, bytes, {})->finish(ticks.data());
    return ticks;
  }

  std::shared_ptr<Context> context_;
  std::shared_ptr<BufferPool> tensors_;
  std::shared_ptr<BufferPool> readback_stages_;
  std::shared_ptr<CopyTeam> team_;
  Uploader uploader_;
  Carpool carpool_;
  Findings findings_;
  PipelineCache pipelines_;
  std::atomic<bool> keeps_idle_{false};
  Janitor janitor_;
  std::shared_ptr<void> chore_;
};

}  // namespace

std::shared_ptr<Device> open_device(std::shared_ptr<Instance> instance, const Adapter& adapter) {
  return std::make_shared<BridgeDevice>(std::make_shared<Context>(std::move(instance), adapter));
}

}  // namespace fuselage::gpu
