// One partition of a model, ready to run: the entry to the compiler.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/target.h"
#include "gpu/device.h"
#include "onnx/model.h"
#include "plan/storage.h"

namespace fuselage {

struct ProgramOptions {
  Target target;
  bool fusion = true;
  bool checked_shaders = false;
  bool f16_products = false;  // lets f32 products round their operands to use matrix units
  bool poison = false;        // fills working buffers with garbage before each run, for tests
  bool profile = false;
  bool conditional = false;         // a branch or a loop's body, which may never run
  int max_pending_dispatches = 0;   // per submission; 0 chooses
  int64_t rotary_cache_offset = 0;  // multiRotaryCacheConcatOffset
  std::filesystem::path dump_directory;
  std::function<void(const std::string&)> warn;
  std::function<void()> check_cancelled;  // called now and then in a run; throws to end it
  bool trust_matrix_units = false;        // skips checking them, as that check itself must
};

// Shared by the programs of a session.
struct ProgramCounters {
  std::atomic<int64_t> plans_built{0};
  std::atomic<int64_t> matrix_dispatches{0};  // those that use matrix units
};

struct ProfiledDispatch {
  std::string kernel;
  std::vector<std::string> nodes;  // the ONNX nodes fused into it
  double nanoseconds = 0;
};

// What is left of a run once its work has been submitted.
class PendingRun {
 public:
  virtual ~PendingRun() = default;
  // Waits for the work, and throws if a kernel met a bad index. Call it once.
  virtual void finish() = 0;
  std::vector<ProfiledDispatch> profile;
  double backlog = 0;  // the work left in the queue; 1 is as much as may be submitted at once
};

class Program {
 public:
  // Compiles at once where the input shapes are fixed.
  Program(onnx::Model model, std::shared_ptr<gpu::Device> device, ProgramOptions options,
          std::shared_ptr<ProgramCounters> counters);
  ~Program();
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  // Whether one plan, already made, serves every run whose inputs have their declared shapes.
  bool fully_planned() const;

  // Gives the storage of output `index`, which may be an input's. Called once for each output.
  using OutputAllocator = std::function<Storage*(size_t index, std::span<const int64_t> shape)>;

  // Submits the work without waiting for it. Safe from many threads. The result may outlive the
  // tensors, but not the program.
  std::unique_ptr<PendingRun> run(std::span<const Tensor> inputs, const OutputAllocator& allocate);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace fuselage
