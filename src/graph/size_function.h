// What sizes are computed with at run time.
#pragma once

#include <cstdint>
#include <string_view>

namespace fuselage {

// A float is held as its bits, in a 32-bit integer. Functions of one operand ignore the second.
enum class SizeFunction : uint8_t {
  Add,
  Multiply,
  Quotient,  // rounds down
  Least,
  Greatest,
  AtLeast,     // 1 or 0
  PowerBelow,  // the greatest power of two up to the operand, or 1
  ToFloat,
  ToInteger,  // rounds toward zero
  FloatAdd,
  FloatMultiply,
  FloatDivide,
  Floor,
  Ceil,
  Round,
  Sqrt,
  CeilQuotient,  // of two floats, in double precision, as a count: at least 0
};

// A result that 64 bits cannot hold is an error.
int64_t apply(SizeFunction function, int64_t a, int64_t b);
std::string_view name_of(SizeFunction function);

}  // namespace fuselage
