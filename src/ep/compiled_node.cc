#include "ep/compiled_node.h"

#include "base/error.h"
#include "ep/memory.h"
#include "ep/profiler.h"
#include "ep/weights.h"
#include "onnx/updated_inputs.h"

namespace fuselage::ep {
namespace {

// Gives kernels each tensor as the start of a storage on their device. A tensor on the host, on
// another GPU or in the middle of an allocation gets a temporary one.
class Staging {
 public:
  Staging(const std::shared_ptr<gpu::Device>& device, const gpu::AllowancePtr& allowance)
      : device_(device), allowance_(allowance) {}

  Storage* input(const Location& tensor) {
    if (tensor.bytes == 0) return nullptr;
    if (starts_a_storage(tensor)) return tensor.storage.get();
    const Copy copy{tensor, temporary(tensor.bytes)};
    copy_all({&copy, 1});
    return copy.target.storage.get();
  }

  Storage* output(const Location& tensor) {
    if (tensor.bytes == 0) return nullptr;
    // Kernels store whole vectors, which must not spill into a neighbouring slice.
    constexpr size_t kVectorBytes = 16;
    if (starts_a_storage(tensor) &&
        (tensor.bytes == tensor.storage->size() || tensor.bytes % kVectorBytes == 0)) {
      return tensor.storage.get();
    }
    return deliveries_.emplace_back(Copy{temporary(tensor.bytes), tensor}).source.storage.get();
  }

  void deliver_outputs() const { copy_all(deliveries_); }

 private:
  bool starts_a_storage(const Location& tensor) const {
    return tensor.storage && tensor.offset == 0 && &tensor.storage->device() == device_.get();
  }

  Location temporary(size_t bytes) {
    temporaries_.push_back(std::make_shared<Storage>(device_, bytes, allowance_));
    return {.storage = temporaries_.back(), .bytes = bytes};
  }

  const std::shared_ptr<gpu::Device>& device_;
  const gpu::AllowancePtr& allowance_;
  std::vector<std::shared_ptr<Storage>> temporaries_;
  std::vector<Copy> deliveries_;
};

}  // namespace

CompiledNode::CompiledNode(onnx::Model model, std::span<const std::byte> stored_plans,
                           const SessionGpu& gpu, std::shared_ptr<ProgramCounters> counters,
                           RunTracker& runs, Ports ports)
    : OrtNodeComputeInfo{},
      device_(gpu.device),
      allowance_(gpu.program.allowance),
      has_timestamps_(gpu.adapter.timestamps),
      warn_(gpu.program.warn),
      runs_(runs),
      ports_(std::move(ports)),
      updated_inputs_(onnx::expose_updated_inputs(model)),
      program_(std::move(model), device_, gpu.program, std::move(counters), stored_plans) {
  ort_version_supported = kApiVersion;
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*,
                   void** state) noexcept -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) noexcept {
    return guarded([&] { static_cast<CompiledNode*>(self)->compute(context); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) noexcept {};
}

// No error, since the copy that binding an input makes looks just like one that the caller keeps.
void CompiledNode::warn_of_lost_updates() {
  if (warned_.exchange(true)) return;
  warn_(
      "A cache that is updated in place was copied from another GPU, and the original is not "
      "updated. Bind it on the session's first GPU, or make it an output of the model too.");
}

void CompiledNode::compute(OrtKernelContext* context) {
  if (device_->lost()) fail(ErrorKind::DeviceLost, "the GPU device was lost; create a new session");
  Staging staging(device_, allowance_);
  std::vector<Tensor> inputs(ports_.inputs.size());
  const auto input_at = [&](size_t i) {
    return get<const OrtValue*>(api().KernelContext_GetInput, context, ports_.inputs[i]);
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    const OrtValue* value = input_at(i);
    require(value != nullptr, "input {} of a WebGPU partition is missing", i);
    TensorType type = type_of(value);
    inputs[i] = {type.dtype, std::move(type.shape), staging.input(locate(value))};
  }
  const auto allocate = [&](size_t index, std::span<const int64_t> shape) {
    if (const size_t named = ports_.host_outputs.size(); index >= named) {
      const Location updated = locate(input_at(updated_inputs_[index - named]));
      if (updated.from_other_gpu) warn_of_lost_updates();
      return staging.output(updated);
    }
    const HostMemoryScope scope(ports_.host_outputs[index]);
    const Location output = locate(
        get<OrtValue*>(api().KernelContext_GetOutput, context, index, shape.data(), shape.size()));
    require(!ports_.host_outputs[index] || !output.storage,
            "output {} of a WebGPU partition is in GPU memory, but a CPU node reads it", index);
    return staging.output(output);
  };
  Profiler* const profiler = has_timestamps_ ? Profiler::current() : nullptr;
  auto work = program_.run(inputs, allocate, profiler != nullptr);
  if (profiler != nullptr) profiler->add(work->profile);
  staging.deliver_outputs();
  runs_.park(std::move(work));
}

}  // namespace fuselage::ep
