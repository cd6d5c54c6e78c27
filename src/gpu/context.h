// The bridge's device and its queue: what the pools and caches of a Device share.
#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "gpu/adapter.h"
#include "gpu/device.h"
#include "gpu/fault.h"
#include "gpu/fork.h"
#include "gpu/handle.h"
#include "gpu/receipts.h"

namespace fuselage::gpu {

struct Instance {
  // Loads the drivers.
  explicit Instance(std::string_view fault_setting);
  ~Instance();

  Handle<FbInstance, fb_instance_release> handle;
  FaultInjector faults;
  uint32_t adapter_count = 0;
  const int made_at_fork_depth = fork_depth();
};

class Context;

struct Recording {
  std::shared_ptr<Context> context;
  Handle<FbRecording, fb_recording_release> handle;
  int64_t dispatches = 0;
  bool has_receipt = false;
};

// Two readings of one clock bracket the submit call, which orders submissions without a lock.
struct Submission {
  Handle<FbSubmission, fb_submission_release> handle;
  uint64_t began = 0;
  uint64_t ended = 0;
  uint32_t receipts = 0;  // issued up to and including this one
  mutable std::atomic<bool> finished{false};
};

enum class BufferKind : uint8_t { Storage, Readback, Upload, Timestamps };

int64_t count_dispatches(std::span<const Command> commands);

class Context : public std::enable_shared_from_this<Context> {
 public:
  Context(std::shared_ptr<Instance> instance, Adapter adapter);

  const FbDevice* device() const { return device_.get(); }
  const Adapter& adapter() const { return adapter_; }
  Counters& counters() { return counters_; }
  FaultInjector& faults() { return instance_->faults; }

  // The memory returns to the driver with the last reference.
  BufferPtr create_buffer(uint64_t bytes, BufferKind kind);

  RecordingPtr record(std::span<const Command> commands);
  SubmissionPtr submit(std::span<const Command> commands, const Buffer* timestamps = nullptr);
  // Asks nothing of the driver, so the answer follows from earlier waits alone.
  bool known_finished(const Submission& submission) const;
  // `counted` is false for the later parts of what the caller sees as one wait.
  void wait(const Submission& submission, bool counted = true, Waiting waiting = Waiting::Eagerly);

  // Null where the driver reports killed work by itself.
  const Buffer* receipt_count() const { return receipts_ ? &receipts_->count() : nullptr; }
  // Gives the device up, and throws, unless `count` is what it should be after `submission`.
  void check_receipts(uint32_t count, const Submission& submission);
  bool lost() const { return dropped_work_ || fb_device_lost(device()) != 0; }

  void start_mapping(const Buffer& buffer);
  // The mapped bytes of a buffer whose last use has finished. Upload buffers begin mapped, with
  // none.
  std::byte* mapped(const Buffer& buffer, const Submission* last_use);
  void unmap(const Buffer& buffer);

 private:
  bool poll(const Submission& submission, uint64_t timeout_us);

  std::shared_ptr<Instance> instance_;
  Adapter adapter_;
  Handle<FbDevice, fb_device_release> device_;
  std::unique_ptr<Receipts> receipts_;
  std::atomic<bool> dropped_work_{false};
  Counters counters_;
  std::atomic<uint64_t> clock_{0};
  std::atomic<uint64_t> finished_before_{0};
};

// Opens the adapter.
std::shared_ptr<Device> open_device(std::shared_ptr<Instance> instance, const Adapter& adapter);

}  // namespace fuselage::gpu
