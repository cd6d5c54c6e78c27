// An open GPU. Everything here is safe from any thread and reports failure by throwing Error.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/target.h"
#include "gpu/allowance.h"
#include "gpu/findings.h"
#include "gpu/janitor.h"

struct FbBuffer;
struct FbBindGroup;
struct FbPipeline;

namespace fuselage::gpu {

constexpr uint64_t round_up(uint64_t value, uint64_t step) {
  return (value + step - 1) / step * step;
}

// Storage of at least the size asked for, in a multiple of 16 bytes, with arbitrary contents.
// Dropping the last reference recycles it, so do that only after submitting the work that uses it.
struct Buffer {
  FbBuffer* handle = nullptr;
  uint64_t id = 0;  // unique in the process, and kept through recycling
  uint64_t capacity = 0;
};
using BufferPtr = std::shared_ptr<Buffer>;

enum class Access : uint8_t { Read, Write, Uniform };

struct PipelineSource {
  std::string wgsl;  // its entry point is `main`
  std::vector<Access> accesses;
  uint32_t immediate_bytes = 0;
  bool rolled = false;       // asks the driver not to unroll its loops
  std::vector<char> binary;  // optional: what `Device::add_binaries` gave on this GPU and driver
};

struct Pipeline {
  FbPipeline* handle = nullptr;
};
using PipelinePtr = std::shared_ptr<Pipeline>;

struct Binding {
  const Buffer* buffer = nullptr;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// Does not keep its buffers' memory alive.
struct BindGroup {
  FbBindGroup* handle = nullptr;
};
using BindGroupPtr = std::shared_ptr<BindGroup>;

// Commands that are encoded, and can be submitted once. It does not keep their buffers alive.
struct Recording;
using RecordingPtr = std::shared_ptr<Recording>;

// A recording if it has one, which must come before any other command; else a dispatch if it has a
// pipeline, else a copy if it has a source, else a clear. Offsets and sizes are multiples of 4.
struct Command {
  const Pipeline* pipeline = nullptr;
  const BindGroup* bind_group = nullptr;
  std::span<const int32_t> immediates;
  uint32_t groups_x = 0;
  uint32_t groups_y = 0;
  const Buffer* source = nullptr;
  const Buffer* target = nullptr;
  uint64_t source_offset = 0;
  uint64_t target_offset = 0;
  uint64_t size = 0;
  Recording* recording = nullptr;
  bool continues = false;  // a later piece or turn of a dispatch, which the counters leave out
  // Whether it may run beside the dispatches back to the latest one that may not. Only on Vulkan.
  bool overlaps = false;
};

// Eagerly polls for a moment before it blocks, which answers sooner but keeps a core busy.
enum class Waiting : uint8_t { Eagerly, Idly };

// Work in the queue. Submissions finish in order.
struct Submission;
using SubmissionPtr = std::shared_ptr<Submission>;
using Submit = std::function<SubmissionPtr(std::span<const Command>)>;

// Bytes on their way to the host.
class Readback {
 public:
  virtual ~Readback() = default;
  // Waits if they have not arrived, and copies them out. Call it at most once.
  virtual void finish(void* destination) = 0;
};

struct Counters {
  std::atomic<int64_t> pipelines_created{0};
  std::atomic<int64_t> pipelines_from_disk{0};
  std::atomic<int64_t> buffers_created{0};  // staging buffers included
  std::atomic<int64_t> bind_groups_created{0};
  std::atomic<int64_t> dispatches{0};
  std::atomic<int64_t> dispatches_recorded_ahead{0};  // among those submitted
  std::atomic<int64_t> submissions{0};
  std::atomic<int64_t> waits{0};  // for work not already known to have finished
  std::atomic<int64_t> readbacks{0};
  std::atomic<int64_t> bytes_uploaded{0};
  std::atomic<int64_t> bytes_downloaded{0};
  std::atomic<int64_t> bytes_held{0};  // in use or kept for recycling
  std::atomic<int64_t> peak_bytes_held{0};
};

// What the system wants this process to keep within, in bytes. Both are 0 where it does not say.
struct Budget {
  int64_t limit = 0;
  int64_t used = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual const Target& target() const = 0;
  virtual const Counters& counters() const = 0;
  virtual bool lost() const = 0;
  virtual Findings& findings() = 0;
  virtual Janitor& janitor() = 0;
  virtual Budget budget() const = 0;

  // For tensors that come and go: rounds up to a size class and reuses the oldest idle one.
  virtual BufferPtr allocate(uint64_t bytes, Allowance* allowance = nullptr) = 0;
  // For weights and workspaces: no rounding, and the memory returns to the driver when dropped.
  virtual BufferPtr allocate_exact(uint64_t bytes, Allowance* allowance = nullptr) = 0;
  // Returns recycled buffers to the driver.
  virtual void trim() = 0;
  // From now on, they stay until that is called or memory runs short.
  virtual void keep_idle_buffers() = 0;

  // Ordered after everything submitted so far and before what follows. `offset` is a multiple of
  // 4; up to 3 bytes after the end are overwritten with zeros.
  virtual void write(const Buffer& buffer, uint64_t offset, std::span<const std::byte> bytes) = 0;
  // Copies the first `bytes` of `buffer` to the host. `submit` may send other work ahead of that.
  virtual std::unique_ptr<Readback> read(const Buffer& buffer, uint64_t bytes,
                                         const Submit& submit = nullptr) = 0;

  // Compiles, in parallel, those that the cache lacks. `checked` keeps WGSL's bounds checks.
  virtual std::vector<PipelinePtr> compile(std::span<const PipelineSource> sources,
                                           bool checked) = 0;
  // Fills in each one's `binary`, unless the back end has none to give.
  virtual void add_binaries(std::span<PipelineSource> sources, bool checked) = 0;
  virtual BindGroupPtr bind(const Pipeline& pipeline, std::span<const Binding> bindings) = 0;

  // Does the slow part of submitting ahead of time. Null on failure. A buffer that is gone fails
  // only a submission.
  virtual RecordingPtr record(std::span<const Command> commands) = 0;
  virtual SubmissionPtr submit(std::span<const Command> commands) = 0;
  // Throws if the device is lost.
  virtual void wait(const Submission& submission, Waiting waiting) = 0;
  void wait(const Submission& submission) { wait(submission, Waiting::Eagerly); }
  // Runs `commands`, waits, and gives each dispatch's GPU time in nanoseconds.
  virtual std::vector<double> time(std::span<const Command> commands) = 0;
};

}  // namespace fuselage::gpu
