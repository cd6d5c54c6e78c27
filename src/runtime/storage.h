#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "gpu/device.h"

namespace fuselage {

// The bytes of a device tensor: what the allocator hands to ONNX Runtime as a pointer.
// Small ones also keep a host copy, so that sizes and flags pass between nodes without a readback,
// and reach the GPU only if a kernel reads them. One that was never written reads as zeros.
// Safe from any thread.
class Storage {
 public:
  Storage(std::shared_ptr<gpu::Device> device, size_t bytes, gpu::AllowancePtr allowance = {});

  gpu::Device& device() const { return *device_; }
  size_t size() const { return size_; }
  // An empty one of the same size, device and allowance.
  std::shared_ptr<Storage> twin() const {
    return std::make_shared<Storage>(device_, size_, allowance_);
  }

  // Both touch only the first `bytes.size()` bytes.
  void write(std::span<const std::byte> bytes);
  void read(std::span<std::byte> bytes);
  void copy_from(Storage& source, size_t bytes);
  // Gives a storage of this size and device these contents, in the same buffer until one is
  // written.
  void share_with(Storage& other);

  // The same for any range of bytes. The source of a copy may be on another device.
  void write_at(size_t offset, std::span<const std::byte> bytes);
  std::unique_ptr<gpu::Readback> start_read(size_t offset, size_t bytes);
  void copy_range(size_t offset, Storage& source, size_t source_offset, size_t bytes);

  // The buffer with the current contents, for kernels to read.
  gpu::BufferPtr buffer();
  // The same, for kernels that write it: the host copy is dropped.
  gpu::BufferPtr buffer_to_write();

  // Gives their zeros to those that were never written, in one submission instead of one each.
  static void clear_unwritten(gpu::Device& device, std::span<Storage* const> storages);

 private:
  bool is_unwritten() const { return !buffer_ && host_.empty() && size_ > 0; }
  void upload();
  void unshare();
  void check_range(size_t offset, size_t bytes) const;
  void write_buffer(size_t offset, std::span<const std::byte> bytes);
  void prepare_to_read();
  std::unique_ptr<gpu::Readback> read_buffer(size_t offset, size_t bytes);

  std::shared_ptr<gpu::Device> device_;
  size_t size_;
  gpu::AllowancePtr allowance_;
  std::mutex mutex_;
  gpu::BufferPtr buffer_;
  std::vector<std::byte> host_;  // a prefix of the contents
  bool host_is_newer_ = false;
  bool shared_ = false;
};

struct Tensor {
  DType dtype = DType::Undefined;
  std::vector<int64_t> shape;
  Storage* storage = nullptr;  // may be null for an empty tensor
};

}  // namespace fuselage
