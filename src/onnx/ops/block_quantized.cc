// Operators on weights that are quantised in blocks.
#include <array>
#include <bit>

#include "kernels/matmul/matmul.h"
#include "kernels/quantized/quantized.h"
#include "onnx/lowering.h"

namespace fuselage::onnx {
namespace {

constexpr int64_t kInt8Accuracy = 4;

Reason decline_format(int64_t bits, int64_t block_size) {
  if (bits != 2 && bits != 4 && bits != 8)
    return fmt::format("it has {} bits, not 2, 4 or 8", bits);
  if (block_size < 16 || !std::has_single_bit(static_cast<uint64_t>(block_size)))
    return fmt::format("its block size of {} is not a power of two from 16 up", block_size);
  return {};
}

void require_size(Value x, const Dim& size, std::string_view what) {
  require(x.size() == size, "{} has {} elements, not {}", what, x.size().hint(), size.hint());
}

// Code `position` of row `row`, where each row of `count` codes starts a new byte.
Expr packed_code(Value bytes, const Expr& row, const Expr& position, const Dim& count, int bits) {
  const int per_byte = 8 / bits;
  const Expr byte = bytes.at_flat(row * ceil_div(count, per_byte) + position / per_byte);
  return code_in(byte, position % per_byte, bits);
}

Value matmul_n_bits(Lowering& c) {
  const Value x = c.input(0);
  const int64_t depth = c.node.integer("K");
  const int64_t columns = c.node.integer("N");
  const int bits = static_cast<int>(c.node.integer("bits", 4));
  const int64_t block_size = c.node.integer("block_size");
  const Dim blocks = ceil_div(depth, block_size);
  const Dim words = blocks * block_size * bits / 32;
  require(x.dim(-1) == depth, "the input has {} columns, but K is {}", x.dim(-1).hint(), depth);
  require_size(c.input(1), columns * words * 4, "B");
  require_size(c.input(2), columns * blocks, "scales");
  const bool packed_zeros = c.has_input(3) && c.input(3).dtype() == DType::U8;
  if (c.has_input(3))
    require_size(c.input(3), columns * (packed_zeros ? ceil_div(blocks * bits, 8) : blocks),
                 "zero_points");
  if (c.has_input(4)) require(c.input(4).size() >= depth, "g_idx is shorter than K");

  const auto scale = [&](const Expr& n, const Expr& block) {
    return c.input(2).at_flat(n * blocks + block);
  };
  const auto zero_point = [&](const Expr& n, const Expr& block) {
    if (!c.has_input(3)) return Expr(static_cast<float>(1 << (bits - 1)));
    return cast(Type::F32, packed_zeros ? packed_code(c.input(3), n, block, blocks, bits)
                                        : c.input(3).at_flat(n * blocks + block));
  };
  const Shape rows = part(x.shape(), 0, -1);
  const Value flat = multiply_quantized(
      reshape(x, {product(rows), depth}),
      {reshape(as_words(c.input(1)), {columns, words}), bits, block_size, scale, zero_point,
       packed_zeros || !c.has_input(3), c.has_input(4) ? c.input(4) : Value(),
       c.node.integer("accuracy_level", 0) == kInt8Accuracy});
  const Value result = reshape(flat, join(rows, {columns}));
  if (!c.has_input(5)) return result;
  require_shape(c.input(5), {columns}, "the bias");
  return elementwise(x.dtype(), {result, c.input(5)}, [](const auto& v) { return v[0] + v[1]; });
}

Value gather_block_quantized(Lowering& c) {
  const Value data = c.input(0);
  const Value indices = c.input(1);
  const Value scales = c.input(2);
  const int axis = normalize_axis(c.node.integer("gather_axis", 0), data.rank());
  const int block_axis = normalize_axis(c.node.integer("quantize_axis", 1), data.rank());
  const int64_t block_size = c.node.integer("block_size", 128);
  // Bytes hold several codes along the last axis; 4-bit tensors have one in each element.
  const bool packed = data.dtype() == DType::U8;
  const int bits = static_cast<int>(c.node.integer("bits", 4));
  Shape table = data.shape();
  if (packed) table.back() = table.back() * (8 / bits);
  Shape blocks = table;
  blocks[block_axis] = ceil_div(table[block_axis], block_size);
  require_shape(scales, blocks, "scales");
  if (c.has_input(3)) {
    Shape zeros = blocks;
    if (packed) zeros.back() = ceil_div(zeros.back(), 8 / bits);
    require_shape(c.input(3), zeros, "zero_points");
  }
  require(table[axis] > 0 || indices.empty(), "an index is out of range: the axis is empty");

  const auto code_at = [&](Value codes, const Shape& shape, const Index& i) {
    if (!packed) return codes.at(i);
    const Expr row = flatten(part(i, 0, -1), part(shape, 0, -1));
    if (!codes->constant || !codes.dim(-1).surely_multiple_of(4))
      return packed_code(codes, row, i.back(), shape.back(), bits);
    // As MatMulNBits reads it, so that an embedding tied to the output layer is held once.
    const Expr word = as_words(codes).at({row * (codes.dim(-1) / 4) + i.back() / (32 / bits)});
    return code_in(word, i.back(), bits);
  };
  const int end = axis + indices.rank();
  const Shape shape = join(join(part(table, 0, axis), indices.shape()), part(table, axis + 1));
  return c.graph.map(scales.dtype(), shape, [&](const Index& i) {
    const Expr picked = checked_index(c.graph, indices.at(part(i, axis, end)), table[axis]);
    const Index at = join(join(part(i, 0, axis), {picked}), part(i, end));
    Index block = at;
    block[block_axis] = at[block_axis] / block_size;
    const Expr zero_point =
        c.has_input(3) ? code_at(c.input(3), blocks, block) : Expr(packed ? 1 << (bits - 1) : 0);
    return (cast(Type::F32, code_at(data, table, at)) - cast(Type::F32, zero_point)) *
           scales.at(block);
  });
}

// What the codes of bitsandbytes' two formats, FP4 and NF4, stand for.
constexpr std::array<std::array<float, 16>, 2> kBnb4Levels = {{
    {0, 1 / 192.0F, 2 / 3.0F, 1, 1 / 3.0F, 0.5F, 1 / 6.0F, 0.25F, 0, -1 / 192.0F, -2 / 3.0F, -1,
     -1 / 3.0F, -0.5F, -1 / 6.0F, -0.25F},
    {-1, -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.09105004F, 0,
     0.07958030F, 0.16093020F, 0.24611230F, 0.33791524F, 0.44070983F, 0.56261700F, 0.72295684F, 1},
}};

Value matmul_bnb4(Lowering& c) {
  const Shape shape = {c.node.integer("N"), c.node.integer("K")};
  const int64_t block_size = c.node.integer("block_size");
  const int64_t format = c.node.integer("quant_type");
  require_size(c.input(1), ceil_div(product(shape), 2), "B");
  require_size(c.input(2), ceil_div(product(shape), block_size), "absmax");
  const auto bytes = std::as_bytes(std::span(kBnb4Levels.at(format)));
  const Value levels = c.graph.constant(DType::F32, {16}, {bytes.begin(), bytes.end()});
  const auto weight = [&](const Index& i) {
    const Expr at = flatten(i, shape);
    const Expr code = code_in(c.input(1).at_flat(at / 2), 1 - at % 2, 4);
    return levels.at({code}) * c.input(2).at_flat(at / block_size);
  };
  const Value weights = c.graph.map(c.output_type(), shape, weight, Placement::Inline);
  return matmul(c.input(0), c.node.flag("transB", true) ? transpose(weights, {1, 0}) : weights,
                c.output_type());
}

}  // namespace

void add_block_quantized(OperatorTable& t) {
  t.add_value("MatMulBnb4", matmul_bnb4, kMicrosoft)
      .ports(3)
      .reads("K N block_size quant_type=0|1 transB?")
      .ignores("training_mode")
      .decline = [](const Node& node) { return decline_format(4, node.integer("block_size")); };
  t.add_value("MatMulNBits", matmul_n_bits, kMicrosoft)
      .ports(6)
      .reads("K N accuracy_level bits block_size weight_prepacked")
      .decline = [](const Node& node) -> Reason {
    if (node.integer("weight_prepacked", 0) != 0)
      return "its weights are packed for another provider";
    return decline_format(node.integer("bits", 4), node.integer("block_size"));
  };
  t.add_value("GatherBlockQuantized", gather_block_quantized, kMicrosoft)
      .ports(4)
      .reads("bits block_size gather_axis quantize_axis")
      .decline = [](const Node& node) {
    return decline_format(node.integer("bits", 4), node.integer("block_size", 128));
  };
}

}  // namespace fuselage::onnx
