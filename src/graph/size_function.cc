#include "graph/size_function.h"

#include <algorithm>
#include <array>
#include <bit>

#include "graph/polynomial.h"

namespace fuselage {
namespace {

float as_float(int64_t bits) { return std::bit_cast<float>(static_cast<int32_t>(bits)); }
int64_t float_bits(float value) { return std::bit_cast<int32_t>(value); }

int64_t to_integer(double value) {
  require(std::abs(value) < 9.2e18, "a size is computed as {}", value);
  return static_cast<int64_t>(value);
}

}  // namespace

int64_t apply(SizeFunction function, int64_t a, int64_t b) {
  switch (function) {
    case SizeFunction::Add:
      return checked_add(a, b);
    case SizeFunction::Multiply:
      return checked_multiply(a, b);
    case SizeFunction::Quotient:
      return floor_divide(a, b);
    case SizeFunction::Least:
      return std::min(a, b);
    case SizeFunction::Greatest:
      return std::max(a, b);
    case SizeFunction::AtLeast:
      return a >= b ? 1 : 0;
    case SizeFunction::PowerBelow:
      return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(a, 1))));
    case SizeFunction::ToFloat:
      return float_bits(static_cast<float>(a));
    case SizeFunction::ToInteger:
      return to_integer(as_float(a));
    case SizeFunction::FloatAdd:
      return float_bits(as_float(a) + as_float(b));
    case SizeFunction::FloatMultiply:
      return float_bits(as_float(a) * as_float(b));
    case SizeFunction::FloatDivide:
      return float_bits(as_float(a) / as_float(b));
    case SizeFunction::Floor:
      return float_bits(std::floor(as_float(a)));
    case SizeFunction::Ceil:
      return float_bits(std::ceil(as_float(a)));
    case SizeFunction::Round:
      return float_bits(std::nearbyint(as_float(a)));
    case SizeFunction::Sqrt:
      return float_bits(std::sqrt(as_float(a)));
    case SizeFunction::CeilQuotient:
      return to_integer(std::max(std::ceil(static_cast<double>(as_float(a)) / as_float(b)), 0.0));
  }
  fail(ErrorKind::Internal, "an unknown function of sizes");
}

std::string_view name_of(SizeFunction function) {
  constexpr std::array kNames = {
      "add",         "multiply", "div",        "least",     "greatest",       "at_least",
      "power_below", "to_float", "to_integer", "float_add", "float_multiply", "float_divide",
      "floor",       "ceil",     "round",      "sqrt",      "ceil_quotient"};
  static_assert(kNames.size() == static_cast<size_t>(SizeFunction::CeilQuotient) + 1);
  return kNames.at(static_cast<size_t>(function));
}

}  // namespace fuselage
