#include "ep/memory.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <ranges>

#include "base/error.h"
#include "ep/adapter_cache.h"
#include "gpu/fork.h"

namespace fuselage::ep {
namespace {

thread_local bool host_memory_wanted = false;

// ONNX Runtime slices tensors by adding to their pointers (Scan does), so each allocation gets a
// range of addresses. They map no memory and are not reused, so a stale one is an error.
class AddressSpace {
 public:
  static constexpr uintptr_t kFirstAddress = uintptr_t{1} << 60;

  static AddressSpace& instance() {
    static AddressSpace& space = *new AddressSpace;  // never destroyed: tensors die during exit
    return space;
  }

  void* add(std::shared_ptr<Storage> storage) {
    const uintptr_t span = (storage->size() / kAlignment + 1) * kAlignment;
    const std::lock_guard lock(mutex_);
    require(span <= UINTPTR_MAX - next_, "no device addresses are left");
    const uintptr_t address = std::exchange(next_, next_ + span);
    allocations_.emplace_hint(allocations_.end(), address,
                              Allocation{{.storage = storage, .bytes = storage->size()}});
    return reinterpret_cast<void*>(address);
  }

  // These addresses are real, and far below the others.
  void* add_host(size_t bytes) {
    auto memory = std::make_unique_for_overwrite<HostBlock[]>(bytes / sizeof(HostBlock) + 1);
    std::byte* const start = memory[0].bytes;
    const std::lock_guard lock(mutex_);
    allocations_[reinterpret_cast<uintptr_t>(start)] = {{.host = start, .bytes = bytes},
                                                        std::move(memory)};
    return start;
  }

  void remove(void* address) {
    std::unique_lock lock(mutex_);
    const auto removed = allocations_.extract(reinterpret_cast<uintptr_t>(address));
    lock.unlock();
  }

  void mark_from_other_gpu(const void* address) {
    const std::lock_guard lock(mutex_);
    const auto found = allocations_.find(reinterpret_cast<uintptr_t>(address));
    if (found != allocations_.end()) found->second.whole.from_other_gpu = true;
  }

  Location find(const void* pointer, size_t bytes) {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    const std::lock_guard lock(mutex_);
    if (auto after = allocations_.upper_bound(address); after != allocations_.begin()) {
      const auto& [start, allocation] = *--after;
      const size_t offset = address - start;
      const Location& whole = allocation.whole;
      if (offset <= whole.bytes && bytes <= whole.bytes - offset) return whole.slice(offset, bytes);
    }
    fail(ErrorKind::InvalidArgument,
         "a tensor of {} bytes is not inside any live allocation of the WebGPU provider", bytes);
  }

 private:
  static_assert(sizeof(uintptr_t) == 8);
  static constexpr uintptr_t kAlignment = 256;

  struct alignas(kAlignment) HostBlock {
    std::byte bytes[kAlignment];
  };
  struct Allocation {
    Location whole;
    std::unique_ptr<HostBlock[]> host_memory;
  };

  std::mutex mutex_;
  std::map<uintptr_t, Allocation> allocations_;
  uintptr_t next_ = kFirstAddress;
};

// Python's "webgpu" means vendor 0. But a runtime with Microsoft's provider built in sends every
// copy for vendor 0 to that provider, so there the memory needs a vendor of its own.
uint32_t memory_vendor() {
  static const uint32_t vendor = [] {
    constexpr uint32_t kPrivateVendor = 0xF05E;
    char** names = nullptr;
    int count = 0;
    check(api().GetAvailableProviders(&names, &count));
    const bool built_in = std::any_of(
        names, names + count, [](const char* name) { return std::strcmp(name, kEpName) == 0; });
    check(api().ReleaseAvailableProviders(names, count));
    return built_in ? kPrivateVendor : 0;
  }();
  return vendor;
}

bool is_host(const OrtMemoryDevice* memory) {
  return ep_api().MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_CPU;
}

bool is_ours(const OrtMemoryDevice* memory) {
  return ep_api().MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_GPU &&
         ep_api().MemoryDevice_GetMemoryType(memory) == OrtDeviceMemoryType_DEFAULT &&
         ep_api().MemoryDevice_GetVendorId(memory) == memory_vendor();
}

class Allocator : public OrtAllocator {
 public:
  Allocator(std::shared_ptr<gpu::DeviceTable> devices, size_t id, std::string backend,
            Logger logger, gpu::AllowancePtr allowance)
      : OrtAllocator{},
        devices_(std::move(devices)),
        id_(id),
        backend_(std::move(backend)),
        memory_(create_memory_info(id)),
        logger_(logger),
        allowance_(std::move(allowance)) {
    version = kApiVersion;
    Alloc = Reserve = [](OrtAllocator* self, size_t bytes) noexcept {
      return static_cast<Allocator*>(self)->allocate(bytes);
    };
    Free = [](OrtAllocator*, void* address) noexcept {
      if (!gpu::gpu_is_inherited()) AddressSpace::instance().remove(address);
    };
    Info = [](const OrtAllocator* self) noexcept -> const OrtMemoryInfo* {
      return static_cast<const Allocator*>(self)->memory_.get();
    };
  }

 private:
  // GPU memory is taken on first use, where a failure can carry its cause in a status.
  void* allocate(size_t bytes) noexcept {
    // Likewise, a forked child is refused when it uses the tensor.
    if (gpu::gpu_is_inherited()) return reinterpret_cast<void*>(AddressSpace::kFirstAddress);
    try {
      constexpr size_t kAbsurd = size_t{1} << 48;
      require(bytes < kAbsurd, "no GPU can hold {} bytes", bytes);
      if (host_memory_wanted) return AddressSpace::instance().add_host(bytes);
      return AddressSpace::instance().add(
          std::make_shared<Storage>(devices_->open(id_, backend_), bytes, allowance_));
    } catch (const std::exception& error) {
      logger_.warn(error.what());
      return nullptr;
    }
  }

  std::shared_ptr<gpu::DeviceTable> devices_;
  size_t id_;
  std::string backend_;
  Owned<OrtMemoryInfo> memory_;
  Logger logger_;
  gpu::AllowancePtr allowance_;
};

void copy_tensors(std::span<const OrtValue*> sources, std::span<OrtValue*> targets) {
  gpu::refuse_inherited_gpu();
  std::vector<Copy> copies;
  for (size_t i = 0; i < sources.size(); ++i) {
    const Copy copy{locate(sources[i]), locate(targets[i])};
    if (copy.source.storage && copy.target.storage &&
        &copy.source.storage->device() != &copy.target.storage->device()) {
      AddressSpace::instance().mark_from_other_gpu(
          get<const void*>(api().GetTensorData, targets[i]));
    }
    AdapterCache* const adapters = AdapterCache::current();
    if (adapters == nullptr || !adapters->serve(sources[i], copy)) copies.push_back(copy);
  }
  copy_all(copies);
}

}  // namespace

Location locate_on_device(const void* address, size_t bytes) {
  return bytes == 0 ? Location{} : AddressSpace::instance().find(address, bytes);
}

Location locate(const OrtValue* tensor) {
  const auto bytes = get<size_t>(api().GetTensorSizeInBytes, tensor);
  if (bytes == 0) return {};
  const auto* address = get<const void*>(api().GetTensorData, tensor);
  const OrtMemoryDevice* memory = ep_api().Value_GetMemoryDevice(tensor);
  if (is_ours(memory)) return locate_on_device(address, bytes);
  require(is_host(memory) ||
              ep_api().MemoryDevice_GetMemoryType(memory) == OrtDeviceMemoryType_HOST_ACCESSIBLE,
          "the WebGPU provider was given a tensor in another provider's device memory");
  return {.host = static_cast<std::byte*>(const_cast<void*>(address)), .bytes = bytes};
}

void copy_all(std::span<const Copy> copies) {
  std::vector<std::pair<std::unique_ptr<gpu::Readback>, std::byte*>> readbacks;
  for (const auto& [source, target] : copies) {
    require(source.bytes <= target.bytes, "cannot copy a tensor of {} bytes into one of {}",
            source.bytes, target.bytes);
    if (source.bytes == 0) continue;
    if (source.storage && target.storage) {
      target.storage->copy_range(target.offset, *source.storage, source.offset, source.bytes);
    } else if (target.storage) {
      target.storage->write_at(target.offset, {source.host, source.bytes});
    } else if (source.storage) {
      readbacks.emplace_back(source.storage->start_read(source.offset, source.bytes), target.host);
    } else {
      std::memmove(target.host, source.host, source.bytes);
    }
  }
  // Once the last has arrived, so have the others.
  for (auto& [readback, host] : std::views::reverse(readbacks)) readback->finish(host);
}

HostMemoryScope::HostMemoryScope(bool wanted) { host_memory_wanted = wanted; }
HostMemoryScope::~HostMemoryScope() { host_memory_wanted = false; }

size_t device_id_of(const OrtMemoryInfo* memory) {
  return ep_api().MemoryDevice_GetDeviceId(ep_api().MemoryInfo_GetMemoryDevice(memory));
}

Owned<OrtMemoryInfo> create_memory_info(size_t device_id) {
  return {get<OrtMemoryInfo*>(api().CreateMemoryInfo_V2, "WebGPU_Buf", OrtMemoryInfoDeviceType_GPU,
                              memory_vendor(), static_cast<int32_t>(device_id),
                              OrtDeviceMemoryType_DEFAULT, size_t{0}, OrtDeviceAllocator),
          api().ReleaseMemoryInfo};
}

OrtAllocator* create_allocator(std::shared_ptr<gpu::DeviceTable> devices,
                               const OrtMemoryInfo* memory, std::string backend, Logger logger,
                               gpu::AllowancePtr allowance) {
  const OrtMemoryDevice* device = ep_api().MemoryInfo_GetMemoryDevice(memory);
  const size_t id = device_id_of(memory);
  require(is_ours(device) && id < devices->adapters().size(),
          "the memory info names no WebGPU device (its id is {}; this machine has {})", id,
          devices->adapters().size());
  return new Allocator(std::move(devices), id, std::move(backend), logger, std::move(allowance));
}

void release_allocator(OrtAllocator* allocator) noexcept {
  if (!gpu::gpu_is_inherited()) delete static_cast<Allocator*>(allocator);
}

OrtDataTransferImpl* create_data_transfer() {
  auto* transfer = new OrtDataTransferImpl{};
  transfer->ort_version_supported = kApiVersion;
  transfer->Release = [](OrtDataTransferImpl* self) noexcept { delete self; };
  transfer->CanCopy = [](const OrtDataTransferImpl*, const OrtMemoryDevice* source,
                         const OrtMemoryDevice* target) noexcept {
    return is_ours(source) ? is_ours(target) || is_host(target)
                           : is_host(source) && is_ours(target);
  };
  transfer->CopyTensors = [](OrtDataTransferImpl*, const OrtValue** sources, OrtValue** targets,
                             OrtSyncStream**, size_t count) noexcept {
    return guarded([&] { copy_tensors({sources, count}, {targets, count}); });
  };
  return transfer;
}

}  // namespace fuselage::ep
