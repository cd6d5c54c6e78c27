// Compiled pipelines on disk, one file each. Failure to read or write is a miss, never an error.
#pragma once

#include <atomic>
#include <filesystem>
#include <span>
#include <vector>

#include "base/hash.h"

namespace fuselage::gpu {

class DiskCache {
 public:
  // An empty `folder` turns the cache off.
  explicit DiskCache(std::filesystem::path folder, uint64_t max_bytes = uint64_t{256} << 20)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  // FUSELAGE_CACHE_DIR if it is set, else the user's cache folder if `by_default`.
  static std::filesystem::path chosen_folder(bool by_default);

  bool enabled() const { return !folder_.empty(); }
  // Empty if the entry is missing or damaged.
  std::vector<char> load(const Hash& key) const;
  void store(const Hash& key, std::span<const char> bytes) noexcept;

 private:
  std::filesystem::path file_for(const Hash& key) const;
  void remove_oldest() const;

  std::filesystem::path folder_;
  uint64_t max_bytes_;
  std::atomic<uint64_t> stores_{0};
};

}  // namespace fuselage::gpu
