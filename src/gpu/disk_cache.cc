#include "gpu/disk_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <optional>
#include <random>

namespace fuselage::gpu {
namespace {

namespace fs = std::filesystem;

constexpr const char* kExtension = ".fuselage";
constexpr uint64_t kStoresBetweenSweeps = 256;

std::optional<fs::path> path_variable(const char* name) {
#ifdef _WIN32
  const wchar_t* value = _wgetenv(fs::path(name).c_str());
#else
  const char* value = std::getenv(name);
#endif
  return value ? std::optional<fs::path>(value) : std::nullopt;
}

// Starts each file. Drivers trust what they are handed, so damage must be caught here.
Hash checksum(Hash key, std::span<const char> bytes) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof word, bytes.size() - at));
    key.add(word);
  }
  return key.add(bytes.size());
}

}  // namespace

fs::path DiskCache::chosen_folder(bool by_default) {
  if (const auto chosen = path_variable("FUSELAGE_CACHE_DIR")) return *chosen;
  if (!by_default) return {};
  for (const auto& [variable, below] : {std::pair{"LOCALAPPDATA", "fuselage"},
                                        {"XDG_CACHE_HOME", "fuselage"},
                                        {"HOME", ".cache/fuselage"}}) {
    if (const auto base = path_variable(variable); base && base->is_absolute())
      return *base / below;
  }
  return {};
}

fs::path DiskCache::file_for(const Hash& key) const {
  return folder_ / fmt::format("{:016x}{:016x}{}", key.high, key.low, kExtension);
}

std::vector<char> DiskCache::load(const Hash& key) const {
  if (!enabled()) return {};
  std::error_code error;
  const uint64_t size = fs::file_size(file_for(key), error);
  if (error || size <= sizeof(Hash) || size > max_bytes_) return {};
  Hash stored;
  std::vector<char> bytes(size - sizeof stored);
  std::ifstream file(file_for(key), std::ios::binary);
  file.read(reinterpret_cast<char*>(&stored), sizeof stored);
  file.read(bytes.data(), std::ssize(bytes));
  if (!file || stored != checksum(key, bytes)) return {};
  return bytes;
}

void DiskCache::store(const Hash& key, std::span<const char> bytes) noexcept {
  if (!enabled()) return;
  try {
    fs::create_directories(folder_);
    // Renaming is atomic, so other processes see a whole file or none.
    const fs::path draft = file_for(Hash(key).add(std::random_device{}()));
    const Hash sum = checksum(key, bytes);
    std::ofstream file(draft, std::ios::binary);
    file.write(reinterpret_cast<const char*>(&sum), sizeof sum);
    file.write(bytes.data(), std::ssize(bytes));
    file.close();
    std::error_code error;
    if (file) fs::rename(draft, file_for(key), error);
    fs::remove(draft, error);
    if (stores_++ % kStoresBetweenSweeps == 0) remove_oldest();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is compiled again next time
  }
}

void DiskCache::remove_oldest() const {
  std::vector<std::pair<fs::file_time_type, fs::path>> files;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().extension() == kExtension)
      files.emplace_back(entry.last_write_time(error), entry.path());
  }
  std::ranges::sort(files, std::greater{});
  uint64_t total = 0;
  for (const auto& [time, path] : files) {
    const uint64_t size = fs::file_size(path, error);
    if (!error && (total += size) > max_bytes_) fs::remove(path, error);
  }
}

}  // namespace fuselage::gpu
