#include "base/dtype.h"

#include <cmath>
#include <limits>

namespace fuselage {
namespace {

enum class Family { Other, Float, Minifloat, Signed, Unsigned };

struct Traits {
  std::string_view name;
  int bits;
  Family family;
};

Traits traits_of(DType type) {
  switch (type) {
    case DType::F32:
      return {"f32", 32, Family::Float};
    case DType::F16:
      return {"f16", 16, Family::Float};
    case DType::BF16:
      return {"bf16", 16, Family::Float};
    case DType::F64:
      return {"f64", 64, Family::Other};
    case DType::F8E4M3FN:
      return {"f8e4m3fn", 8, Family::Minifloat};
    case DType::F8E4M3FNUZ:
      return {"f8e4m3fnuz", 8, Family::Minifloat};
    case DType::F8E5M2:
      return {"f8e5m2", 8, Family::Minifloat};
    case DType::F8E5M2FNUZ:
      return {"f8e5m2fnuz", 8, Family::Minifloat};
    case DType::F8E8M0:
      return {"f8e8m0", 8, Family::Minifloat};
    case DType::F4E2M1:
      return {"f4e2m1", 4, Family::Minifloat};
    case DType::Bool:
      return {"bool", 8, Family::Other};
    case DType::I2:
      return {"i2", 2, Family::Signed};
    case DType::I4:
      return {"i4", 4, Family::Signed};
    case DType::I8:
      return {"i8", 8, Family::Signed};
    case DType::I16:
      return {"i16", 16, Family::Signed};
    case DType::I32:
      return {"i32", 32, Family::Signed};
    case DType::I64:
      return {"i64", 64, Family::Signed};
    case DType::U2:
      return {"u2", 2, Family::Unsigned};
    case DType::U4:
      return {"u4", 4, Family::Unsigned};
    case DType::U8:
      return {"u8", 8, Family::Unsigned};
    case DType::U16:
      return {"u16", 16, Family::Unsigned};
    case DType::U32:
      return {"u32", 32, Family::Unsigned};
    case DType::U64:
      return {"u64", 64, Family::Unsigned};
    case DType::String:
      return {"string", 0, Family::Other};
    case DType::Undefined:
      return {"non-tensor", 0, Family::Other};
  }
  return {"an unsupported type", 0, Family::Other};
}

}  // namespace

int bit_width(DType type) { return traits_of(type).bits; }
int64_t byte_size(DType type, int64_t elements) { return (elements * bit_width(type) + 7) / 8; }
bool is_float(DType type) { return traits_of(type).family == Family::Float; }
bool is_minifloat(DType type) { return traits_of(type).family == Family::Minifloat; }
bool is_signed_integer(DType type) { return traits_of(type).family == Family::Signed; }
bool is_unsigned_integer(DType type) { return traits_of(type).family == Family::Unsigned; }
std::string_view name_of(DType type) { return traits_of(type).name; }

float half_to_float(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  float magnitude = std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 0) magnitude = std::ldexp(fraction, -24);
  if (exponent == 31) {
    magnitude = fraction == 0 ? std::numeric_limits<float>::infinity()
                              : std::numeric_limits<float>::quiet_NaN();
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace fuselage
