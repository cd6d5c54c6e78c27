// Device tensors as ONNX Runtime sees them: addresses, an allocator and a data transfer.
#pragma once

#include <memory>
#include <span>

#include "ep/ort.h"
#include "gpu/device_table.h"
#include "runtime/storage.h"

namespace fuselage::ep {

// Where a tensor's bytes are: in device storage if there is one, else on the host.
struct Location {
  std::shared_ptr<Storage> storage;
  size_t offset = 0;
  std::byte* host = nullptr;
  size_t bytes = 0;
  bool from_other_gpu = false;  // whether ONNX Runtime has copied another GPU's tensor here

  Location slice(size_t start, size_t length) const {
    return {storage, offset + start, host ? host + start : nullptr, length, from_other_gpu};
  }
};

// Throws if the address is not inside a live allocation.
Location locate_on_device(const void* address, size_t bytes);
Location locate(const OrtValue* tensor);

struct Copy {
  Location source;
  Location target;
};

// Between any two places. All the reads from one device share one wait.
void copy_all(std::span<const Copy> copies);

// While one lives, the device tensors that its thread allocates get host memory, if `wanted`.
class HostMemoryScope {
 public:
  explicit HostMemoryScope(bool wanted);
  ~HostMemoryScope();
  HostMemoryScope(const HostMemoryScope&) = delete;
  HostMemoryScope& operator=(const HostMemoryScope&) = delete;
};

size_t device_id_of(const OrtMemoryInfo* memory);
// Describes the memory of a logical device.
Owned<OrtMemoryInfo> create_memory_info(size_t device_id);

// `backend` is as for gpu::Adapter::through.
OrtAllocator* create_allocator(std::shared_ptr<gpu::DeviceTable> devices,
                               const OrtMemoryInfo* memory, std::string backend, Logger logger,
                               gpu::AllowancePtr allowance = {});
void release_allocator(OrtAllocator* allocator) noexcept;

// ONNX Runtime releases it through its own Release member.
OrtDataTransferImpl* create_data_transfer();

}  // namespace fuselage::ep
