#pragma once

#include <cstdint>
#include <string_view>

namespace fuselage {

// Element types, numbered as in ONNX Runtime's C API, which is as in ONNX up to 23. Tensors keep
// ONNX Runtime's byte layout on the GPU.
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
  F8E4M3FN = 17,
  F8E4M3FNUZ = 18,
  F8E5M2 = 19,
  F8E5M2FNUZ = 20,
  U4 = 21,
  I4 = 22,
  F4E2M1 = 23,
  U2 = 24,
  I2 = 25,
  F8E8M0 = 26,
};

// Bits per element, or 0 for a type that has no layout here.
int bit_width(DType type);
int64_t byte_size(DType type, int64_t elements);
bool is_float(DType type);      // of 16 or 32 bits; for 64 see graph/float64.h
bool is_minifloat(DType type);  // of 8 bits or fewer; see graph/minifloat.h
bool is_signed_integer(DType type);
bool is_unsigned_integer(DType type);
inline bool is_integer(DType type) { return is_signed_integer(type) || is_unsigned_integer(type); }
std::string_view name_of(DType type);

float half_to_float(uint16_t bits);

}  // namespace fuselage
