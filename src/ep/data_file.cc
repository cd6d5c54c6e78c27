#include "ep/data_file.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "ep/ort.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#endif

namespace fuselage::ep {
namespace {

#ifdef _WIN32

HANDLE as_handle(intptr_t file) { return reinterpret_cast<HANDLE>(file); }

// Without FILE_FLAG_OVERLAPPED, the threads that read would take turns.
intptr_t open_file(const std::filesystem::path& path) {
  return reinterpret_cast<intptr_t>(CreateFileW(
      path.c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr,
      OPEN_EXISTING, FILE_FLAG_OVERLAPPED, nullptr));
}

void close_file(intptr_t file) { CloseHandle(as_handle(file)); }

DataFile::State state_of(intptr_t file) {
  BY_HANDLE_FILE_INFORMATION info{};
  if (!GetFileInformationByHandle(as_handle(file), &info)) return {};
  FILE_BASIC_INFO times{};  // left at zero by a file system that has none
  GetFileInformationByHandleEx(as_handle(file), FileBasicInfo, &times, sizeof times);
  return {
      uint64_t{info.nFileSizeHigh} << 32 | info.nFileSizeLow,
      hash_of("written", info.ftLastWriteTime.dwHighDateTime, info.ftLastWriteTime.dwLowDateTime),
      hash_of("version", info.dwVolumeSerialNumber, info.nFileIndexHigh, info.nFileIndexLow,
              times.ChangeTime.QuadPart)};
}

size_t read_some(intptr_t file, uint64_t offset, std::span<std::byte> bytes) {
  OVERLAPPED request{};
  request.Offset = static_cast<DWORD>(offset);
  request.OffsetHigh = static_cast<DWORD>(offset >> 32);
  request.hEvent = CreateEventW(nullptr, TRUE, FALSE, nullptr);
  if (request.hEvent == nullptr) return 0;
  DWORD count = 0;
  const bool started = ReadFile(as_handle(file), bytes.data(), static_cast<DWORD>(bytes.size()),
                                nullptr, &request) ||
                       GetLastError() == ERROR_IO_PENDING;
  if (started && !GetOverlappedResult(as_handle(file), &request, &count, TRUE)) count = 0;
  CloseHandle(request.hEvent);
  return count;
}

#else

intptr_t open_file(const std::filesystem::path& path) {
  return ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
}

void close_file(intptr_t file) { ::close(static_cast<int>(file)); }

DataFile::State state_of(intptr_t file) {
  struct stat info{};
  if (::fstat(static_cast<int>(file), &info) != 0 || !S_ISREG(info.st_mode)) return {};
#ifdef __APPLE__
  const timespec written = info.st_mtimespec;
  const timespec changed = info.st_ctimespec;
#else
  const timespec written = info.st_mtim;
  const timespec changed = info.st_ctim;
#endif
  return {static_cast<uint64_t>(info.st_size), hash_of("written", written.tv_sec, written.tv_nsec),
          hash_of("version", info.st_dev, info.st_ino, changed.tv_sec, changed.tv_nsec)};
}

size_t read_some(intptr_t file, uint64_t offset, std::span<std::byte> bytes) {
  for (;;) {
    const ssize_t count =
        ::pread(static_cast<int>(file), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count >= 0) return static_cast<size_t>(count);
    if (errno != EINTR) return 0;
  }
}

#endif

}  // namespace

DataFile::DataFile(const std::filesystem::path& path)
    : path_(path), handle_(open_file(path)), opened_(handle_ == -1 ? State() : state_of(handle_)) {}

DataFile::~DataFile() {
  if (handle_ != -1) close_file(handle_);
}

void DataFile::read(uint64_t offset, std::span<std::byte> bytes) const {
  constexpr size_t kMostAtOnce = size_t{1} << 30;  // Windows and macOS count in 32 bits
  while (!bytes.empty()) {
    const size_t count =
        read_some(handle_, offset, bytes.first(std::min(bytes.size(), kMostAtOnce)));
    if (count == 0) break;
    offset += count;
    bytes = bytes.subspan(count);
  }
  // Asked afterwards, so that a write during the read shows. The version would also tell of
  // harmless changes, such as a new name.
  if (const State now = state_of(handle_);
      now.size != opened_.size || now.written != opened_.written) {
    fail(ErrorKind::InvalidArgument,
         "\"{}\" has changed since the session was created, and the session still reads weights "
         "from it; create a new session",
         utf8_of(path_));
  }
  if (!bytes.empty()) fail(ErrorKind::InvalidArgument, "cannot read \"{}\"", utf8_of(path_));
}

// Their opening covers coarse file times, and the path a file system without identities.
Hash DataFile::identity_of(uint64_t offset, uint64_t bytes) const {
  std::vector<std::byte> opening(std::min<uint64_t>(bytes, 4096));
  read(offset, opening);
  return hash_of("file", hash_of(opening), hash_of(std::as_bytes(std::span(path_.native()))),
                 opened_.size, opened_.written, opened_.version, offset, bytes);
}

}  // namespace fuselage::ep
