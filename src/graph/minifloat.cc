#include "graph/minifloat.h"

#include <cmath>

#include "base/error.h"
#include "graph/math.h"

namespace fuselage {
namespace {

constexpr int kFractionBits = 23;  // of f32, like the next four
constexpr int kExponentBias = 127;
constexpr int kInfinityBits = 0x7f800000;
constexpr int kNanBits = 0x7fc00000;
constexpr int kHalfOfLeastNormal = 0x400000;

enum class Specials : uint8_t {
  None,
  NanAtTop,      // the largest code of either sign
  NanAtZero,     // the code that would be -0
  InfinityAtTop  // and NaNs above it, as in IEEE 754
};

struct Minifloat {
  int fraction_bits;
  int bias;
  int largest;  // the code of the largest finite value
  Specials specials;
};

Minifloat minifloat_of(DType dtype) {
  switch (dtype) {
    case DType::F8E4M3FN:
      return {3, 7, 0x7e, Specials::NanAtTop};
    case DType::F8E4M3FNUZ:
      return {3, 8, 0x7f, Specials::NanAtZero};
    case DType::F8E5M2:
      return {2, 15, 0x7b, Specials::InfinityAtTop};
    case DType::F8E5M2FNUZ:
      return {2, 16, 0x7f, Specials::NanAtZero};
    case DType::F4E2M1:
      return {1, 1, 0x7, Specials::None};
    default:
      fail(ErrorKind::Internal, "{} has no sign, exponent and fraction", name_of(dtype));
  }
}

Expr word_literal(int64_t value) { return Expr::literal(Type::U32, value); }

// The distance between the format's subnormal values.
double least_step(const Minifloat& format) {
  return std::ldexp(1.0, 1 - format.bias - format.fraction_bits);
}

Expr power_of_two_value(const Expr& code) {
  return bitcast(Type::F32, select(equal(code, 0xff), kNanBits,
                                   max(code << kFractionBits, kHalfOfLeastNormal)));
}

// The code of a magnitude, were there no limit to the exponent.
Expr unbounded_code(const Minifloat& format, const Expr& magnitude) {
  const int dropped = kFractionBits - format.fraction_bits;
  const Expr rounded =
      (magnitude + ((1 << (dropped - 1)) - 1) + ((magnitude >> dropped) & 1)) >> dropped;
  const int least_normal = (kExponentBias + 1 - format.bias) << kFractionBits;
  return select(magnitude < least_normal,
                cast(Type::U32, round(bitcast(Type::F32, magnitude) * (1 / least_step(format)))),
                rounded - ((kExponentBias - format.bias) << format.fraction_bits));
}

// What a code above the largest becomes without saturation. In two narrow ranges this follows the
// CPU provider rather than ONNX: E4M3FN gives 448 for [480, 496), and E5M2 NaN for [61440, 65536).
Expr overflow_code(const Minifloat& format, const Expr& magnitude) {
  const Expr size = bitcast(Type::F32, magnitude);
  const Expr next = word_literal(format.largest + 1);
  if (format.specials == Specials::NanAtTop)
    return select((size >= 480) & (size < 496), format.largest, next);
  if (format.specials == Specials::InfinityAtTop) return select(size < 65536, 0x7f, next);
  return format.specials == Specials::None ? word_literal(format.largest) : next;
}

}  // namespace

Expr number_of(DType dtype, const Expr& element) {
  if (!is_minifloat(dtype)) return element;
  const Expr code = cast(Type::U32, element);
  if (dtype == DType::F8E8M0) return power_of_two_value(code);
  const Minifloat format = minifloat_of(dtype);
  const int sign = 1 << (bit_width(dtype) - 1);
  const Expr magnitude = code & (sign - 1);
  Expr bits = select(magnitude < (1 << format.fraction_bits),
                     bitcast(Type::U32, cast(Type::F32, magnitude) * least_step(format)),
                     (magnitude << (kFractionBits - format.fraction_bits)) +
                         ((kExponentBias - format.bias) << kFractionBits));
  if (format.specials == Specials::NanAtZero) {
    bits = select(equal(code, sign), kNanBits, bits);
  } else if (format.specials != Specials::None) {
    bits = select(magnitude > format.largest, kNanBits, bits);
  }
  if (format.specials == Specials::InfinityAtTop)
    bits = select(equal(magnitude, format.largest + 1), kInfinityBits, bits);
  return bitcast(Type::F32, bits | (code & sign) << (32 - bit_width(dtype)));
}

Expr minifloat_code(DType dtype, const Expr& x, bool saturate) {
  const Minifloat format = minifloat_of(dtype);
  const int sign = 1 << (bit_width(dtype) - 1);
  const Expr bits = bitcast(Type::U32, cast(Type::F32, x));
  const Expr magnitude = bits & INT32_MAX;
  Expr code = unbounded_code(format, magnitude);
  code = saturate ? min(code, format.largest)
                  : select(code > format.largest, overflow_code(format, magnitude), code);
  Expr with_sign = code | ((bits >> (32 - bit_width(dtype))) & sign);
  const Expr nan = magnitude > kInfinityBits;
  if (format.specials == Specials::NanAtZero)
    return select(nan, sign, select(equal(code, 0), 0, with_sign));
  // Without a code of its own, a NaN becomes the largest value.
  return select(nan, format.specials == Specials::None ? code : with_sign | (sign - 1), with_sign);
}

Expr power_of_two_code(const Expr& x, Rounding rounding, bool saturate) {
  constexpr int kLeastNormal = 1 << kFractionBits;
  constexpr int kLargest = 0xfe << kFractionBits;
  const Expr bits = bitcast(Type::I32, cast(Type::F32, x));  // negative where `x` is
  const Expr held = clamp(bits, kHalfOfLeastNormal, kLargest);
  // The lowest code, 2^-127, is subnormal in f32: this gives it an exponent like the others'.
  const Expr normal = select(held < kLeastNormal, held * 2 - kLeastNormal, held);
  const int carry = rounding == Rounding::Up        ? kLeastNormal - 1
                    : rounding == Rounding::Nearest ? kLeastNormal / 2
                                                    : 0;
  const Expr nan = saturate ? (bits & INT32_MAX) > kInfinityBits : !equal(held, bits);
  return cast(Type::U32, select(nan, 0xff, (normal + carry) >> kFractionBits));
}

}  // namespace fuselage
