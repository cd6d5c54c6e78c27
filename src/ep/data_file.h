// A file of weights, kept open for as long as something may read it.
#pragma once

#include <filesystem>
#include <fstream>
#include <mutex>
#include <span>
#include <vector>

#include "base/hash.h"

namespace fuselage::ep {

// Safe from any thread.
class DataFile {
 public:
  explicit DataFile(const std::filesystem::path& path);

  bool holds(uint64_t offset, uint64_t bytes) const {
    return offset <= size_ && bytes <= size_ - offset;
  }
  bool read(uint64_t offset, std::span<std::byte> bytes);
  // Stands for those bytes, without reading them all.
  Hash identity_of(uint64_t offset, uint64_t bytes);

 private:
  struct Reader {
    std::mutex mutex;
    std::ifstream stream;
  };

  uint64_t size_;
  Hash identity_;
  std::vector<Reader> readers_;
};

}  // namespace fuselage::ep
