#include "runtime/storage.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace fuselage {
namespace {

constexpr size_t kHostCopyBytes = 1024;
constexpr size_t kWord = 4;  // the GPU copies whole words

size_t word_floor(size_t bytes) { return bytes / kWord * kWord; }
size_t word_ceil(size_t bytes) { return word_floor(bytes + kWord - 1); }

class HostReadback final : public gpu::Readback {
 public:
  explicit HostReadback(std::span<const std::byte> bytes) : bytes_(bytes.begin(), bytes.end()) {}
  void finish(void* destination) override {
    std::ranges::copy(bytes_, static_cast<std::byte*>(destination));
  }

 private:
  std::vector<std::byte> bytes_;
};

// Drops the bytes that were read only to start on a word.
class UnalignedReadback final : public gpu::Readback {
 public:
  UnalignedReadback(std::unique_ptr<gpu::Readback> aligned, size_t lead, size_t bytes)
      : aligned_(std::move(aligned)), lead_(lead), bytes_(bytes) {}
  void finish(void* destination) override {
    std::vector<std::byte> whole(lead_ + bytes_);
    aligned_->finish(whole.data());
    std::memcpy(destination, whole.data() + lead_, bytes_);
  }

 private:
  std::unique_ptr<gpu::Readback> aligned_;
  size_t lead_;
  size_t bytes_;
};

}  // namespace

Storage::Storage(std::shared_ptr<gpu::Device> device, size_t bytes, gpu::AllowancePtr allowance)
    : device_(std::move(device)), size_(bytes), allowance_(std::move(allowance)) {}

void Storage::write(std::span<const std::byte> bytes) { write_at(0, bytes); }

void Storage::read(std::span<std::byte> bytes) {
  check_range(0, bytes.size());
  if (bytes.size() > kHostCopyBytes) return start_read(0, bytes.size())->finish(bytes.data());
  const std::lock_guard lock(mutex_);
  if (bytes.size() > host_.size()) {
    prepare_to_read();
    read_buffer(0, bytes.size())->finish(bytes.data());
    host_.assign(bytes.begin(), bytes.end());
  }
  std::copy_n(host_.begin(), bytes.size(), bytes.begin());
}

void Storage::copy_from(Storage& source, size_t bytes) { copy_range(0, source, 0, bytes); }

void Storage::share_with(Storage& other) {
  const std::scoped_lock lock(mutex_, other.mutex_);
  upload();
  other.buffer_ = buffer_;
  other.host_ = host_;
  other.host_is_newer_ = false;
  other.shared_ = shared_ = true;
}

void Storage::write_at(size_t offset, std::span<const std::byte> bytes) {
  check_range(offset, bytes.size());
  if (bytes.empty()) return;
  const size_t end = offset + bytes.size();
  const std::lock_guard lock(mutex_);
  unshare();
  if (end <= kHostCopyBytes && offset <= host_.size()) {
    host_.resize(std::max(host_.size(), end));
    std::ranges::copy(bytes, host_.data() + offset);
    host_is_newer_ = true;
    return;
  }
  upload();
  host_.clear();
  write_buffer(offset, bytes);
}

std::unique_ptr<gpu::Readback> Storage::start_read(size_t offset, size_t bytes) {
  check_range(offset, bytes);
  if (bytes == 0) return std::make_unique<HostReadback>(std::span<const std::byte>());
  const std::lock_guard lock(mutex_);
  if (offset + bytes <= host_.size()) {
    return std::make_unique<HostReadback>(std::span(host_).subspan(offset, bytes));
  }
  prepare_to_read();
  return read_buffer(offset, bytes);
}

void Storage::copy_range(size_t offset, Storage& source, size_t source_offset, size_t bytes) {
  check_range(offset, bytes);
  source.check_range(source_offset, bytes);
  if (bytes == 0 || (&source == this && offset == source_offset)) return;
  const auto has_host_copy = [&] {
    const std::lock_guard lock(source.mutex_);
    return source_offset + bytes <= source.host_.size();
  };
  // A last partial word may be copied whole where only padding follows it.
  const bool whole_words = offset % kWord == 0 && source_offset % kWord == 0 &&
                           (bytes % kWord == 0 || offset + bytes == size_);
  if (!whole_words || source.device_ != device_ || has_host_copy()) {
    const auto staged = std::make_unique_for_overwrite<std::byte[]>(bytes);
    source.start_read(source_offset, bytes)->finish(staged.get());
    return write_at(offset, {staged.get(), bytes});
  }
  if (&source == this) {  // WebGPU cannot copy within one buffer
    Storage scratch(device_, bytes, allowance_);
    scratch.copy_range(0, source, source_offset, bytes);
    return copy_range(offset, scratch, 0, bytes);
  }
  const gpu::BufferPtr from = source.buffer();
  const gpu::BufferPtr to = buffer_to_write();
  const gpu::Command copy{.source = from.get(),
                          .target = to.get(),
                          .source_offset = source_offset,
                          .target_offset = offset,
                          .size = word_ceil(bytes)};
  device_->submit({&copy, 1});
}

gpu::BufferPtr Storage::buffer() {
  const std::lock_guard lock(mutex_);
  prepare_to_read();
  return buffer_;
}

gpu::BufferPtr Storage::buffer_to_write() {
  const std::lock_guard lock(mutex_);
  unshare();
  upload();
  host_.clear();
  return buffer_;
}

void Storage::clear_unwritten(gpu::Device& device, std::span<Storage* const> storages) {
  std::vector<std::pair<Storage*, gpu::BufferPtr>> cleared;
  std::vector<gpu::Command> clears;
  for (Storage* storage : storages) {
    const std::lock_guard lock(storage->mutex_);
    if (!storage->is_unwritten() || &storage->device() != &device) continue;
    cleared.emplace_back(storage, device.allocate(storage->size_, storage->allowance_.get()));
    clears.push_back({.target = cleared.back().second.get(), .size = word_ceil(storage->size_)});
  }
  if (clears.empty()) return;
  device.submit(clears);
  // Only now may another thread see the buffers.
  for (auto& [storage, buffer] : cleared) {
    const std::lock_guard lock(storage->mutex_);
    if (storage->is_unwritten()) storage->buffer_ = std::move(buffer);
  }
}

// The functions below run under the lock.

void Storage::upload() {
  if (!buffer_) buffer_ = device_->allocate(size_, allowance_.get());
  if (host_is_newer_) write_buffer(0, host_);
  host_is_newer_ = false;
}

void Storage::unshare() {
  if (!shared_) return;
  gpu::BufferPtr own = device_->allocate(size_, allowance_.get());
  const gpu::Command copy{.source = buffer_.get(), .target = own.get(), .size = word_ceil(size_)};
  device_->submit({&copy, 1});
  buffer_ = std::move(own);
  shared_ = false;
}

void Storage::write_buffer(size_t offset, std::span<const std::byte> bytes) {
  const size_t end = offset + bytes.size();
  if (offset % kWord == 0 && (end % kWord == 0 || end == size_)) {
    return device_->write(*buffer_, offset, bytes);
  }
  // The first and last words also hold bytes that must survive.
  const size_t first = word_floor(offset);
  std::vector<std::byte> words(word_ceil(end) - first);
  if (offset != first) read_buffer(first, kWord)->finish(words.data());
  if (end % kWord != 0) read_buffer(word_floor(end), kWord)->finish(&words[words.size() - kWord]);
  std::ranges::copy(bytes, words.data() + (offset - first));
  device_->write(*buffer_, first, words);
}

// onnxruntime-genai counts on a new tensor holding zeros, and buffers are recycled.
void Storage::prepare_to_read() {
  const bool unwritten = is_unwritten();
  upload();
  if (!unwritten) return;
  const gpu::Command clear{.target = buffer_.get(), .size = word_ceil(size_)};
  device_->submit({&clear, 1});
}

std::unique_ptr<gpu::Readback> Storage::read_buffer(size_t offset, size_t bytes) {
  if (offset == 0) return device_->read(*buffer_, bytes);
  const size_t lead = offset % kWord;
  const gpu::BufferPtr slice = device_->allocate(lead + bytes);
  const gpu::Command copy{.source = buffer_.get(),
                          .target = slice.get(),
                          .source_offset = offset - lead,
                          .size = word_ceil(lead + bytes)};
  device_->submit({&copy, 1});
  auto aligned = device_->read(*slice, lead + bytes);
  if (lead == 0) return aligned;
  return std::make_unique<UnalignedReadback>(std::move(aligned), lead, bytes);
}

void Storage::check_range(size_t offset, size_t bytes) const {
  require(offset <= size_ && bytes <= size_ - offset,
          "{} bytes at offset {} do not fit in a device allocation of {} bytes", bytes, offset,
          size_);
}

}  // namespace fuselage
