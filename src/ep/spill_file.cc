#include "ep/spill_file.h"

#include <climits>

#include "base/error.h"

namespace fuselage::ep {

std::optional<size_t> SpillFile::append(std::span<const std::byte> bytes) {
  const std::scoped_lock lock(mutex_);
  const size_t start = size_;
  if (!file_ || start + bytes.size() > LONG_MAX ||
      std::fseek(file_.get(), static_cast<long>(start), SEEK_SET) != 0 ||
      std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size() ||
      std::fflush(file_.get()) != 0)
    return {};
  size_ += bytes.size();
  return start;
}

void SpillFile::read(size_t offset, std::span<std::byte> into) {
  const std::scoped_lock lock(mutex_);
  if (std::fseek(file_.get(), static_cast<long>(offset), SEEK_SET) != 0 ||
      std::fread(into.data(), 1, into.size(), file_.get()) != into.size())
    fail(ErrorKind::Internal, "cannot read a weight back from its temporary file");
}

}  // namespace fuselage::ep
