#include "graph/float64.h"

#include <bit>

#include "graph/math.h"

namespace fuselage {
namespace {

struct BinaryFormat {
  int fraction_bits;
  int bias;

  int64_t infinity() const { return int64_t{2 * bias + 1} << fraction_bits; }
};
constexpr BinaryFormat kBinary64{52, 1023};
constexpr BinaryFormat kBinary32{23, 127};

// The magnitude digits * 2^exponent, of U64 and I32.
struct Scaled {
  Expr digits;
  Expr exponent;
};

Expr long_literal(int64_t value) { return Expr::literal(Type::U64, value); }
Expr sign_bit(const Expr& x) { return x & long_literal(INT64_MIN); }
Expr magnitude_bits(const Expr& x) { return x & long_literal(INT64_MAX); }

Scaled scaled_of(const Expr& x) {
  const Expr biased = max(magnitude_bits(x) >> kBinary64.fraction_bits, 1);
  return {magnitude_bits(x) - ((biased - 1) << kBinary64.fraction_bits),
          cast(Type::I32, biased) - (kBinary64.bias + kBinary64.fraction_bits)};
}

// With the leading digit in bit 63.
Scaled normalized(const Scaled& x) {
  Scaled result = x;
  for (int step = 32; step > 0; step /= 2) {
    const Expr places =
        select(equal(result.digits >> (64 - step), 0), Expr::literal(Type::I32, step), 0);
    result = {result.digits << places, result.exponent - places};
  }
  return result;
}

// Whatever is shifted out sets the last bit, which is all that rounding needs to know of it.
Expr sticky_shift(const Expr& digits, const Expr& places) {
  const Expr count = clamp(places, 0, 63);
  const Expr kept = digits >> count;
  return kept | cast(Type::U64, !equal(kept << count, digits));
}

Expr rounded_bits(const BinaryFormat& format, const Scaled& value) {
  const auto [leading, exponent] = normalized(value);
  const Expr biased = exponent + (63 + format.bias);
  const Expr digits = sticky_shift(leading, 1 - biased);
  const int dropped = 63 - format.fraction_bits;
  const Expr kept = digits >> dropped;
  const Expr rest = digits - (kept << dropped);
  const Expr up = (rest | (kept & 1)) > long_literal(int64_t{1} << (dropped - 1));
  // A carry out of the digits raises the exponent, as it should.
  const Expr base = cast(Type::U64, clamp(biased, 1, 2 * format.bias + 1) - 1);
  const Expr bits = (base << format.fraction_bits) + kept + cast(Type::U64, up);
  return select(equal(leading, 0), 0, min(bits, long_literal(format.infinity())));
}

}  // namespace

Expr float64_literal(double value) { return long_literal(std::bit_cast<int64_t>(value)); }

Expr float64_sum(const Expr& a, const Expr& b) {
  constexpr int kGuardBits = 10;
  const Expr ordered = magnitude_bits(b) <= magnitude_bits(a);
  const Expr larger = select(ordered, a, b);
  const Scaled x = scaled_of(larger);
  const Scaled y = scaled_of(select(ordered, b, a));
  const Expr top = x.digits << kGuardBits;
  const Expr aligned = sticky_shift(y.digits << kGuardBits, x.exponent - y.exponent);
  const Expr digits = select(equal(sign_bit(a), sign_bit(b)), top + aligned, top - aligned);
  const Expr opposite = equal(a ^ b, long_literal(INT64_MIN));
  const Expr finite = sign_bit(larger) | rounded_bits(kBinary64, {digits, x.exponent - kGuardBits});
  return select(magnitude_bits(larger) < long_literal(kBinary64.infinity()),
                select(opposite, 0, finite), select(opposite, long_literal(INT64_MAX), larger));
}

Expr float64_product(const Expr& a, const Expr& b) {
  const Scaled x = normalized(scaled_of(a));
  const Scaled y = normalized(scaled_of(b));
  const auto low = [](const Expr& digits) { return digits & long_literal(UINT32_MAX); };
  const Expr first = (x.digits >> 32) * low(y.digits) + ((low(x.digits) * low(y.digits)) >> 32);
  const Expr second = low(x.digits) * (y.digits >> 32) + low(first);
  const Expr high = (x.digits >> 32) * (y.digits >> 32) + (first >> 32) + (second >> 32);
  const Expr digits = high | cast(Type::U64, !equal(x.digits * y.digits, 0));
  const Expr larger = max(magnitude_bits(a), magnitude_bits(b));
  const Expr magnitude = select(larger < long_literal(kBinary64.infinity()),
                                rounded_bits(kBinary64, {digits, x.exponent + y.exponent + 64}),
                                select(equal(digits, 0), long_literal(INT64_MAX), larger));
  return sign_bit(a ^ b) | magnitude;
}

Expr narrow_float64(DType dtype, const Expr& x) {
  const Expr nan = magnitude_bits(x) > long_literal(kBinary64.infinity());
  const Expr magnitude = select(nan, INT32_MAX - 0x3fffff, rounded_bits(kBinary32, scaled_of(x)));
  return convert(dtype, bitcast(Type::F32, cast(Type::U32, magnitude | sign_bit(x) >> 32)));
}

}  // namespace fuselage
