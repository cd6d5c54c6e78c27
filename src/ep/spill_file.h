// A temporary file for bytes that are seldom needed again. The system removes it when it is closed.
#pragma once

#include <cstdio>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

namespace fuselage::ep {

class SpillFile {
 public:
  // Gives where the bytes lie, or nothing if the disk has no room for them.
  std::optional<size_t> append(std::span<const std::byte> bytes);
  // Safe from any thread.
  void read(size_t offset, std::span<std::byte> into);

 private:
  std::mutex mutex_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{std::tmpfile(), std::fclose};
  size_t size_ = 0;
};

}  // namespace fuselage::ep
