// Conversions between element types, by value and by bits.
#include "graph/float64.h"
#include "graph/minifloat.h"
#include "graph/precise.h"
#include "onnx/lowering.h"

namespace fuselage::onnx {
namespace {

Rounding rounding_of(const Node& node) {
  const std::string mode = node.text("round_mode", "up");
  return mode == "up" ? Rounding::Up : mode == "down" ? Rounding::Down : Rounding::Nearest;
}

bool saturates(const Node& node) { return node.flag("saturate", true); }

// With ties away from zero. Adding a half first would itself round.
Expr nearest_integer(const Expr& x) {
  const Expr whole = cast(Type::I32, x);
  return whole + cast(Type::I32, (x - cast(Type::F32, whole)) * 2.0F);
}

Expr converted(const Node& node, DType from, DType to, const Expr& element) {
  if (from == DType::F64) return narrow_float64(to, element);
  // To the CPU provider an 8-bit float is true unless its code is 0.
  if (to == DType::Bool && bit_width(from) == 8) return cast(Type::Bool, element);
  const Expr x = number_of(from, element);
  if (to == DType::F8E8M0) return power_of_two_code(x, rounding_of(node), saturates(node));
  if (is_minifloat(to)) return minifloat_code(to, x, saturates(node));
  // Unlike wider integers, those below a byte take the nearest value.
  return convert(to, bit_width(to) < 8 && x.type() == Type::F32 ? nearest_integer(x) : x);
}

Value cast_elements(Lowering& c) {
  const DType from = c.input(0).dtype();
  const DType to = c.output_type();
  if (from == to && is_minifloat(to)) return c.input(0);
  return elementwise(to, {is_integer(to) ? computed_precisely(c.input(0)) : c.input(0)},
                     [&](const auto& x) { return converted(c.node, from, to, x[0]); });
}

Value reinterpret(Lowering& c) {
  static constexpr Function kUnpackHalf{"unpack_half", Type::F32, 1, nullptr};
  const DType from = c.input(0).dtype();
  const DType to = c.output_type();
  if (from == to) return c.input(0);
  return elementwise(to, {c.input(0)}, [&](const auto& x) {
    Expr bits = x[0];
    if (from == DType::F16) bits = half_bits(bits);
    if (from == DType::BF16) bits = bfloat_bits(bits);
    if (to == DType::F16) return call(kUnpackHalf, {cast(Type::U32, bits)});
    return bitcast(compute_type(to), to == DType::BF16 ? bits << 16 : bits);
  });
}

// What reads a float64 is nearly always on the CPU, so it is best made there.
Reason needs_float64(const Node& node) {
  const DType to = node.outputs.at(0).dtype;
  if (to != DType::F64 && (node.inputs.at(0).dtype != DType::F64 || is_float(to))) return {};
  return "it uses f64, which the GPU casts only to narrower floats";
}

Reason differs_in_width(const Node& node) {
  if (bit_width(node.inputs.at(0).dtype) == bit_width(node.outputs.at(0).dtype)) return {};
  return "its types differ in width";
}

}  // namespace

void add_casts(OperatorTable& t) {
  constexpr std::string_view kRounding = "round_mode=up|down|nearest saturate?";
  t.add_value("BitCast", reinterpret).opsets(1, 26).ignores("to").low_bits().float64().decline =
      differs_in_width;
  t.add_value("Cast", cast_elements)
      .opsets(6, 28)
      .reads(kRounding)
      .ignores("to")
      .low_bits()
      .float64()
      .decline = needs_float64;
  t.add_value("CastLike", cast_elements)
      .opsets(1, 25)
      .ports(2)
      .reads(kRounding)
      .low_bits()
      .float64()
      .decline = needs_float64;
}

}  // namespace fuselage::onnx
