#pragma once

#include <cstdint>
#include <string_view>

namespace fuselage {

// Element types, numbered as in ONNX. Tensors keep ONNX Runtime's byte layout on the GPU.
enum class DType : uint8_t {
  Undefined = 0,  // also any value that is not a tensor
  F32 = 1,
  U8 = 2,
  I8 = 3,
  U16 = 4,
  I16 = 5,
  I32 = 6,
  I64 = 7,
  String = 8,
  Bool = 9,
  F16 = 10,
  F64 = 11,
  U32 = 12,
  U64 = 13,
  BF16 = 16,
  U4 = 21,
  I4 = 22,
};

// Bits per element, or 0 for a type that has no layout here.
int bit_width(DType type);
int64_t byte_size(DType type, int64_t elements);
bool is_float(DType type);
bool is_signed_integer(DType type);
bool is_unsigned_integer(DType type);
inline bool is_integer(DType type) { return is_signed_integer(type) || is_unsigned_integer(type); }
std::string_view name_of(DType type);

float half_to_float(uint16_t bits);

}  // namespace fuselage
