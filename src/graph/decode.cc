#include "graph/decode.h"

#include <bit>
#include <cstring>

#include "graph/math.h"

namespace fuselage {

Expr decode_element(DType dtype, std::span<const std::byte> bytes, int64_t position) {
  const int bits = bit_width(dtype);
  uint64_t raw = 0;
  std::memcpy(&raw, &bytes[position * bits / 8], (bits + 7) / 8);
  raw >>= position * bits % 8;
  if (dtype == DType::F32) return std::bit_cast<float>(static_cast<uint32_t>(raw));
  if (dtype == DType::BF16) return std::bit_cast<float>(static_cast<uint32_t>(raw << 16));
  if (dtype == DType::F16) return half_to_float(static_cast<uint16_t>(raw));
  return narrow(dtype, Expr::literal(compute_type(dtype), static_cast<int64_t>(raw)));
}

}  // namespace fuselage
