#include "graph/math.h"

#include <cmath>
#include <numbers>

namespace fuselage {
namespace {

double round_to_half(double x, double /*unused*/) {
  if (!std::isfinite(x) || x == 0) return x;
  if (std::abs(x) >= 65520) return std::copysign(kInfinity, x);
  const double step = std::ldexp(1.0, std::max(std::ilogb(x), -14) - 10);
  return std::nearbyint(x / step) * step;
}

// Shape arithmetic needs only exact operations on the host, so the rest have no host form.
constexpr Function kExp{"exp", Type::F32, 5, nullptr};
constexpr Function kLog{"log", Type::F32, 5, [](double x, double) { return std::log(x); }};
constexpr Function kSqrt{"sqrt", Type::F32, 5, [](double x, double) { return std::sqrt(x); },
                         SizeFunction::Sqrt};
constexpr Function kRsqrt{"inverseSqrt", Type::F32, 5,
                          [](double x, double) { return 1 / std::sqrt(x); }};
constexpr Function kSin{"sin_of", Type::F32, 16, nullptr};
constexpr Function kCos{"cos_of", Type::F32, 16, nullptr};
constexpr Function kTanh{"tanh_of", Type::F32, 16, nullptr};
constexpr Function kErf{"erf_of", Type::F32, 20, nullptr};
constexpr Function kErfPlusOne{"erf_plus_one", Type::F32, 14, nullptr};
constexpr Function kPow{"pow_of", Type::F32, 20, [](double x, double y) { return std::pow(x, y); }};
constexpr Function kQuotient{"rounded_quotient", Type::F32, 14,
                             [](double a, double b) { return a / b; }, SizeFunction::FloatDivide};
constexpr Function kRoundedSqrt{"rounded_sqrt", Type::F32, 14, kSqrt.fold, SizeFunction::Sqrt};
constexpr Function kRoundedPow{"rounded_pow", Type::F32, 100, kPow.fold};
constexpr Function kRoundedLog{"rounded_log", Type::F32, 80, kLog.fold};
constexpr Function kRoundedExp{"rounded_exp", Type::F32, 60, nullptr};
constexpr Function kOpaque{"opaque", Type::F32, 1, [](double x, double) { return x; }};
constexpr Function kAbs{"abs", Type::F32, 0, [](double x, double) { return std::abs(x); }};
constexpr Function kFloor{"floor", Type::F32, 1, [](double x, double) { return std::floor(x); },
                          SizeFunction::Floor};
constexpr Function kCeil{"ceil", Type::F32, 1, [](double x, double) { return std::ceil(x); },
                         SizeFunction::Ceil};
constexpr Function kRound{"round", Type::F32, 1, [](double x, double) { return std::nearbyint(x); },
                          SizeFunction::Round};
constexpr Function kIsNan{"is_nan", Type::Bool, 1,
                          [](double x, double) { return std::isnan(x) ? 1.0 : 0.0; }};
constexpr Function kRoundToHalf{"round_to_half", Type::F32, 2, round_to_half};
constexpr Function kCountOnes{"countOneBits", Type::U32, 1, nullptr};
constexpr Function kHalfBits{"half_bits", Type::U32, 1, nullptr};

}  // namespace

Expr exp(const Expr& x) { return call(kExp, {x}); }
Expr rounded_quotient(const Expr& a, const Expr& b) { return call(kQuotient, {a, b}); }
Expr log(const Expr& x) { return call(kLog, {x}); }
Expr sqrt(const Expr& x) { return call(kSqrt, {x}); }
Expr rsqrt(const Expr& x) { return call(kRsqrt, {x}); }
Expr sin(const Expr& x) { return call(kSin, {x}); }
Expr cos(const Expr& x) { return call(kCos, {x}); }
Expr tanh(const Expr& x) { return call(kTanh, {x}); }
Expr erf(const Expr& x) { return call(kErf, {x}); }
Expr floor(const Expr& x) { return call(kFloor, {x}); }
Expr ceil(const Expr& x) { return call(kCeil, {x}); }
Expr round(const Expr& x) { return call(kRound, {x}); }
Expr sigmoid(const Expr& x) { return 1.0F / (1.0F + exp(-x)); }
Expr is_nan(const Expr& x) { return x.type() == Type::F32 ? call(kIsNan, {x}) : Expr(false); }

Expr pow(const Expr& x, const Expr& y) {
  const std::optional<double> exponent = y.as_real();
  if (exponent == 1.0) return x;
  if (exponent == 2.0) return x * x;
  if (exponent == 3.0) return x * x * x;
  return call(kPow, {x, y});
}

Expr rounded_sqrt(const Expr& x) { return call(kRoundedSqrt, {x}); }

Expr rounded_pow(const Expr& x, const Expr& y) {
  const std::optional<double> exponent = y.as_real();
  if (exponent && std::abs(*exponent) == 0.5) {
    // Unlike a root, a power of -0 or of -inf is positive.
    const Expr root = rounded_sqrt(select((x < 0) & (x > -kInfinity), x, abs(x)));
    return *exponent > 0 ? root : rounded_quotient(1.0F, root);
  }
  // Small whole powers are products, which are exact where they can be.
  const bool multiplies =
      exponent && *exponent == std::floor(*exponent) && std::abs(*exponent) <= 64;
  return multiplies ? pow(x, y) : call(kRoundedPow, {x, y});
}

Expr rounded_form(const Expr& x) {
  const std::vector<Expr>& args = x->args;
  if (x->op == Op::Div && x.type() == Type::F32) {
    int exponent = 0;
    const double digits = std::abs(std::frexp(args[1].as_real().value_or(3), &exponent));
    return digits == 0.5 || digits == 0 ? x : rounded_quotient(args[0], args[1]);
  }
  if (x->function == &kSqrt) return rounded_sqrt(args[0]);
  if (x->function == &kPow) return rounded_pow(args[0], args[1]);
  if (x->function == &kLog) return call(kRoundedLog, args);
  return x->function == &kExp ? call(kRoundedExp, args) : x;
}

bool is_quotient(const Expr& x) { return x->op == Op::Div || x->function == &kQuotient; }

Expr opaque(const Expr& x) { return call(kOpaque, {x}); }
bool is_opaque(const Expr& x) { return x->function == &kOpaque; }

std::optional<Expr> shorter_sum(const Expr& a, const Expr& b) {
  if (a->function != &kErf || b.as_real() != 1.0) return {};
  return call(kErfPlusOne, a->args);
}

Expr gelu(const Expr& x) { return x * 0.5F * (1.0F + erf(x * (1 / std::numbers::sqrt2))); }

Expr gelu_tanh(const Expr& x) {
  // (1 + tanh(u)) / 2 is sigmoid(2u).
  return x * sigmoid(x * (x * x * 0.044715F + 1.0F) * (2 * std::sqrt(2 / std::numbers::pi)));
}

Expr abs(const Expr& x) { return x.type() == Type::F32 ? call(kAbs, {x}) : select(x < 0, -x, x); }

Expr floor_modulo(const Expr& a, const Expr& b) {
  const Expr rest = a % b;
  // In a float even a zero shows the sign.
  const Expr signed_zero =
      b.type() == Type::F32 ? bitcast(Type::F32, bitcast(Type::I32, b) & INT32_MIN) : rest;
  return select(equal(rest, 0), signed_zero, select((rest < 0) ^ (b < 0), rest + b, rest));
}

Expr keep_nan(const Expr& operand, const Expr& result) {
  return select(is_nan(operand), operand, result);
}

Expr maximum(const Expr& a, const Expr& b) { return keep_nan(a, keep_nan(b, max(a, b))); }
Expr minimum(const Expr& a, const Expr& b) { return keep_nan(a, keep_nan(b, min(a, b))); }

Expr lowest_of(DType dtype) {
  if (is_float(dtype)) return -kInfinity;
  const uint64_t bits = is_signed_integer(dtype) ? ~uint64_t{0} << (bit_width(dtype) - 1) : 0;
  return Expr::literal(compute_type(dtype), static_cast<int64_t>(bits));
}

Expr highest_of(DType dtype) {
  if (is_float(dtype)) return kInfinity;
  const int unused = 64 - bit_width(dtype) + static_cast<int>(is_signed_integer(dtype));
  return Expr::literal(compute_type(dtype), static_cast<int64_t>(~uint64_t{0} >> unused));
}

Expr narrow(DType dtype, const Expr& x) {
  const Type type = compute_type(dtype);
  const int spare = 32 - bit_width(dtype);
  if (!(is_integer(dtype) || is_minifloat(dtype)) || spare <= 0) return cast(type, x);
  // Through I32, so that negative floats wrap as they do on the CPU.
  const Expr wide = cast(type, x.type() == Type::F32 ? cast(Type::I32, x) : x);
  return is_signed_integer(dtype) ? (wide << spare) >> spare : wide & highest_of(dtype);
}

Expr convert(DType dtype, const Expr& x) {
  Expr value = narrow(dtype, x);
  if (dtype == DType::F16) return call(kRoundToHalf, {value});
  if (dtype == DType::BF16) return bitcast(Type::F32, bfloat_bits(value) << 16);
  return value;
}

bool is_rounding(const Expr& x) { return x->function == &kRoundToHalf; }

Expr count_ones(const Expr& word) { return call(kCountOnes, {word}); }

Expr half_bits(const Expr& x) { return call(kHalfBits, {x}); }

Expr bfloat_bits(const Expr& x) {
  const Expr bits = bitcast(Type::U32, x);
  return select(is_nan(x), (bits >> 16) | 0x40, (bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

}  // namespace fuselage
