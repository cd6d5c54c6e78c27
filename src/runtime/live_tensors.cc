#include "runtime/live_tensors.h"

#include <bit>

#include "graph/decode.h"

namespace fuselage {
namespace {

int64_t element_count(const Tensor& tensor) {
  int64_t count = 1;
  for (const int64_t size : tensor.shape) count *= size;
  return count;
}

}  // namespace

size_t bytes_of(const Tensor& tensor) { return byte_size(tensor.dtype, element_count(tensor)); }

const std::vector<int64_t>& LiveTensors::contents(int value) {
  Entry& entry = entries.at(value);
  if (entry.contents) return *entry.contents;
  if (entry.tensor.storage == nullptr) throw NeedsInputs();
  std::vector<std::byte> bytes(bytes_of(entry.tensor));
  entry.tensor.storage->read(bytes);
  entry.contents.emplace();
  for (int64_t i = 0; i < element_count(entry.tensor); ++i) {
    const Expr element = decode_element(entry.tensor.dtype, bytes, i);
    entry.contents->push_back(
        element.as_integer().value_or(std::bit_cast<int32_t>(static_cast<float>(element->real))));
  }
  return *entry.contents;
}

}  // namespace fuselage
