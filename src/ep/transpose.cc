#include "ep/transpose.h"

#include <cstring>

#include "base/error.h"
#include "ep/memory.h"
#include "ep/weights.h"

namespace fuselage::ep {

void transpose(const OrtValue* input, std::span<const size_t> permutation, OrtValue* output) {
  const auto [dtype, shape] = type_of(input);
  const size_t element_bytes = bit_width(dtype) / 8;
  require(element_bytes > 0, "Scan cannot transpose {} tensors", name_of(dtype));
  const Location source = locate(input);
  std::vector<std::byte> before(source.bytes);
  std::vector<std::byte> after(source.bytes);
  const Copy download{source, {.host = before.data(), .bytes = before.size()}};
  copy_all({&download, 1});

  std::vector<size_t> strides(shape.size(), element_bytes);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  for (size_t to = 0; to < after.size(); to += element_bytes) {
    size_t from = 0;
    size_t rest = to / element_bytes;
    for (size_t axis = permutation.size(); axis-- > 0;) {
      from += rest % shape[permutation[axis]] * strides[permutation[axis]];
      rest /= shape[permutation[axis]];
    }
    std::memcpy(&after[to], &before[from], element_bytes);
  }
  const Location target = locate(output);
  const Copy upload{{.host = after.data(), .bytes = after.size()}, target};
  copy_all({&upload, 1});
}

}  // namespace fuselage::ep
