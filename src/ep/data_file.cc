#include "ep/data_file.h"

#include <algorithm>

namespace fuselage::ep {
namespace {

// One thread copies from the system's cache more slowly than the bus takes it. But a model may have
// a file for each weight, and a process only so many open.
constexpr uint64_t kBytesForEachReader = uint64_t{8} << 20;
constexpr uint64_t kMostReaders = 8;

uint64_t size_of_file(const std::filesystem::path& path) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  return error ? 0 : size;
}

}  // namespace

DataFile::DataFile(const std::filesystem::path& path)
    : size_(size_of_file(path)),
      identity_(hash_of(std::as_bytes(std::span(path.native()))).add(size_)),
      readers_(std::clamp<uint64_t>(size_ / kBytesForEachReader, 1, kMostReaders)) {
  std::error_code ignored;
  identity_.add(std::filesystem::last_write_time(path, ignored).time_since_epoch().count());
  for (Reader& reader : readers_) reader.stream.open(path, std::ios::binary);
  if (!readers_.front().stream) size_ = 0;
}

bool DataFile::read(uint64_t offset, std::span<std::byte> bytes) {
  auto reader = std::ranges::find_if(
      readers_, [](Reader& idle) { return idle.stream.is_open() && idle.mutex.try_lock(); });
  if (reader == readers_.end()) (reader = readers_.begin())->mutex.lock();
  const std::lock_guard lock(reader->mutex, std::adopt_lock);
  std::ifstream& stream = reader->stream;
  stream.clear();
  stream.seekg(static_cast<std::streamoff>(offset));
  stream.read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(bytes.size()));
  return !stream.fail();
}

// Their opening covers a coarse file time.
Hash DataFile::identity_of(uint64_t offset, uint64_t bytes) {
  std::vector<std::byte> opening(std::min<uint64_t>(bytes, 4096));
  read(offset, opening);
  return hash_of(opening).add(identity_).add(offset).add(bytes);
}

}  // namespace fuselage::ep
