// A file of weights, kept open for as long as something may read it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "base/hash.h"

namespace fuselage::ep {

// Safe from any thread. One that cannot be opened is empty.
class DataFile {
 public:
  struct State {
    uint64_t size = 0;
    Hash written;  // the time, which a program can set back
    Hash version;  // which file it is, and when anything about it last changed
  };

  explicit DataFile(const std::filesystem::path& path);
  ~DataFile();
  DataFile(const DataFile&) = delete;
  DataFile& operator=(const DataFile&) = delete;

  bool holds(uint64_t offset, uint64_t bytes) const {
    return offset <= opened_.size && bytes <= opened_.size - offset;
  }
  // Throws if the file has been written to since it was opened.
  void read(uint64_t offset, std::span<std::byte> bytes) const;
  // Stands for those bytes, without reading them all.
  Hash identity_of(uint64_t offset, uint64_t bytes) const;

 private:
  std::filesystem::path path_;
  intptr_t handle_;  // the system's, or -1
  State opened_;
};

}  // namespace fuselage::ep
