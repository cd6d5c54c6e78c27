// Linear quantisation, and the products of quantised tensors.
#include <algorithm>

#include "graph/minifloat.h"
#include "onnx/ops/window.h"
#include "primitives/product.h"
#include "primitives/reduce.h"

namespace fuselage::onnx {
namespace {

// A scale or zero point at any coordinates of the tensor that it belongs to.
using Parameter = Body;

// Input `index`, given for the whole of `shape`, along `axis`, or in blocks along it.
Parameter axis_parameter(const Lowering& c, size_t index, const Shape& shape, int64_t axis,
                         int64_t block = 0) {
  if (!c.has_input(index)) return [](const Index&) { return Expr(0); };
  const Value p = c.input(index);
  if (p.size() == 1) return [element = c.scalar(index)](const Index&) { return element; };
  const int along = normalize_axis(axis, static_cast<int>(shape.size()));
  const std::string what = fmt::format("input {}", index);
  require(block >= 0, "block_size is negative");
  if (block == 0) {
    require_shape(p, {shape[along]}, what);
    return [=](const Index& i) { return p.at({i[along]}); };
  }
  Shape blocks = shape;
  blocks[along] = ceil_div(shape[along], block);
  require_shape(p, blocks, what);
  return [=](Index i) {
    i[along] = i[along] / block;
    return p.at(i);
  };
}

Parameter linear_parameter(const Lowering& c, size_t index) {
  Parameter element = axis_parameter(c, index, c.input(0).shape(), c.node.integer("axis", 1),
                                     c.node.integer("block_size", 0));
  if (!c.has_input(index)) return element;
  return [element, dtype = c.input(index).dtype()](const Index& i) {
    return number_of(dtype, element(i));
  };
}

// Input `index` of a matrix product, given per row (`axis` -2) or per column (-1) of `shape`.
Parameter matrix_parameter(const Lowering& c, size_t index, const Shape& shape, int axis) {
  if (!c.has_input(index) || c.input(index).rank() < 2)
    return axis_parameter(c, index, shape, axis);
  const Value p = c.input(index);
  require_broadcast(p, shape, fmt::format("input {}", index));
  return [p](const Index& i) { return p.broadcast_at(i); };
}

Expr saturate(DType dtype, const Expr& x, const Expr& zero_point) {
  return clamp(round(x) + cast(Type::F32, zero_point), cast(Type::F32, lowest_of(dtype)),
               cast(Type::F32, highest_of(dtype)));
}

Value quantize_linear(Lowering& c) {
  const Value x = c.input(0);
  const Parameter scale = linear_parameter(c, 1);
  const Parameter zero_point = linear_parameter(c, 2);
  auto precision = static_cast<DType>(c.node.integer("precision", 0));
  if (precision == DType::Undefined && c.node.version >= 23) precision = c.input(1).dtype();
  const DType to = c.output_type();
  return c.graph.map(to, x.shape(), [&](const Index& i) {
    Expr ratio = rounded_quotient(cast(Type::F32, x.at(i)), cast(Type::F32, scale(i)));
    if (is_float(precision)) ratio = convert(precision, ratio);
    if (!is_minifloat(to)) return saturate(to, ratio, zero_point(i));
    // As on the CPU provider, the zero point of an 8-bit float gives only the type.
    if (bit_width(to) < 8 && c.has_input(2)) ratio = ratio + zero_point(i);
    return minifloat_code(to, ratio, c.node.flag("saturate", true));
  });
}

Expr centre(const Expr& x, const Expr& zero_point) {
  return cast(Type::I32, x) - cast(Type::I32, zero_point);
}

Value dequantize_linear(Lowering& c) {
  const Value x = c.input(0);
  const Parameter scale = linear_parameter(c, 1);
  const Parameter zero_point = linear_parameter(c, 2);
  const bool weights = x->constant && bit_width(x.dtype()) < 32;
  return c.graph.map(
      c.output_type(), x.shape(),
      [&](const Index& i) {
        if (!is_minifloat(x.dtype()))
          return cast(Type::F32, centre(x.at(i), zero_point(i))) * scale(i);
        return (number_of(x.dtype(), x.at(i)) - zero_point(i)) * scale(i);
      },
      weights ? Placement::Inline : Placement::Auto);
}

void dynamic_quantize_linear(Lowering& c) {
  const Value x = c.input(0);
  // How far the range reaches below and above zero, in one dispatch.
  const Value extent = reduce(
      c.graph, Reducer::Max, DType::F32, {2}, x.shape(), [&](const Index& i, const Index& r) {
        // As on the CPU provider, a NaN has no say in it.
        return select(is_nan(x.at(r)), 0.0F, select(i[0] < 1, -x.at(r), x.at(r)));
      });
  const Value parameters = c.graph.map(
      DType::F32, {2},
      [&](const Index& i) {
        const Expr below = max(extent.at({0}), 0.0F);
        const Expr range = max(extent.at({1}), 0.0F) + below;
        const Expr scale = select(range > 0, rounded_quotient(range, 255.0F), 1.0F);
        return select(i[0] < 1, scale, saturate(DType::U8, rounded_quotient(below, scale), 0));
      },
      Placement::Stored);
  const Expr scale = parameters.at({0});
  const Expr zero_point = parameters.at({1});
  c.set(0, elementwise(DType::U8, {x}, [&](const auto& v) {
          return saturate(DType::U8, rounded_quotient(v[0], scale), zero_point);
        }));
  c.set(1, fill(c.graph, DType::F32, {}, scale));
  c.set(2, c.graph.map(DType::U8, {}, [&](const Index&) { return zero_point; }, Placement::Inline));
}

// A quantised tensor less its zero point, computed as it is read.
struct Centred {
  Centred(Value x, const Parameter& zero_point)
      : value(x.graph().map(
            DType::I32, x.shape(), [&](const Index& i) { return centre(x.at(i), zero_point(i)); },
            Placement::Inline)) {
    const int64_t low = lowest_of(x.dtype()).as_integer().value_or(0);
    const int64_t high = highest_of(x.dtype()).as_integer().value_or(0);
    const auto fixed = zero_point(coordinates(x.shape())).as_integer();
    magnitude = fixed ? std::max(high - *fixed, *fixed - low) : high - low;
  }

  Value value;
  int64_t magnitude;
};

// Where the operands of an integer product are among the node's inputs.
struct Ports {
  size_t a;
  size_t a_zero;
  size_t b;
  size_t b_zero;
};
constexpr Ports kIntegerPorts{0, 2, 1, 3};
constexpr Ports kLinearPorts{0, 2, 3, 5};

Value integer_matmul(const Lowering& c, const Ports& ports) {
  const Centred a(c.input(ports.a),
                  matrix_parameter(c, ports.a_zero, c.input(ports.a).shape(), -2));
  const Centred b(c.input(ports.b),
                  matrix_parameter(c, ports.b_zero, c.input(ports.b).shape(), -1));
  return matmul(a.value, b.value, DType::I32, {.largest = a.magnitude * b.magnitude});
}

Value integer_conv(const Lowering& c, const Ports& ports) {
  const Centred x(c.input(ports.a), axis_parameter(c, ports.a_zero, c.input(ports.a).shape(), 1));
  const Centred w(c.input(ports.b), axis_parameter(c, ports.b_zero, c.input(ports.b).shape(), 0));
  return convolution_of(c.node, x.value, w.value, DType::I32,
                        {.largest = x.magnitude * w.magnitude});
}

Expr requantize(const Lowering& c, const Expr& sum, const Expr& scale) {
  return saturate(c.output_type(), cast(Type::F32, sum) * rounded_quotient(scale, c.scalar(6)),
                  c.scalar(7));
}

Value qlinear_matmul(Lowering& c) {
  const Value sums = integer_matmul(c, kLinearPorts);
  const Parameter row_scale = matrix_parameter(c, 1, sums.shape(), -2);
  const Parameter column_scale = matrix_parameter(c, 4, sums.shape(), -1);
  return c.graph.map(c.output_type(), sums.shape(), [&](const Index& i) {
    return requantize(c, sums.at(i), row_scale(i) * column_scale(i));
  });
}

Value qlinear_conv(Lowering& c) {
  const Value sums = integer_conv(c, kLinearPorts);
  const Parameter filter_scale = axis_parameter(c, 4, sums.shape(), 1);
  const Parameter bias = axis_parameter(c, 8, sums.shape(), 1);
  return c.graph.map(c.output_type(), sums.shape(), [&](const Index& i) {
    return requantize(c, sums.at(i) + bias(i), c.scalar(1) * filter_scale(i));
  });
}

}  // namespace

void add_quantization(OperatorTable& t) {
  for (const std::string_view domain : {std::string_view(), kMicrosoft}) {
    const int newest = domain.empty() ? 28 : 1;
    t.add_value("DequantizeLinear", dequantize_linear, domain)
        .opsets(1, newest)
        .low_bits()
        .ports(3)
        .reads("axis block_size")
        .ignores("output_dtype");
    t.add_value("QuantizeLinear", quantize_linear, domain)
        .opsets(1, newest)
        .low_bits()
        .ports(3)
        .reads("axis block_size precision saturate?")
        .ignores("output_dtype");
  }
  t.add_value("ConvInteger", [](Lowering& c) { return integer_conv(c, kIntegerPorts); })
      .opsets(1, 10)
      .ports(4)
      .reads(kWindowAttributes)
      .reads("group");
  t.add("DynamicQuantizeLinear", dynamic_quantize_linear).opsets(1, 11).ports(1, 3);
  t.add_value("MatMulInteger", [](Lowering& c) { return integer_matmul(c, kIntegerPorts); })
      .opsets(1, 10)
      .ports(4);
  t.add_value("QLinearConv", qlinear_conv)
      .opsets(1, 10)
      .ports(9)
      .reads(kWindowAttributes)
      .reads("group");
  t.add_value("QLinearMatMul", qlinear_matmul).opsets(1, 21).ports(8);
}

}  // namespace fuselage::onnx
