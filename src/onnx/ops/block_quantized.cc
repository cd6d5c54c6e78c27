// Operators on weights that are quantised in blocks.
#include <array>
#include <bit>

#include "onnx/ops/normalization.h"
#include "primitives/product.h"
#include "primitives/quantized.h"

namespace fuselage::onnx {
namespace {

constexpr int64_t kInt8Accuracy = 4;

Reason decline_block_size(const Node& node) {
  const int64_t size = node.integer("block_size", 128);
  if (size >= 16 && std::has_single_bit(static_cast<uint64_t>(size))) return {};
  return fmt::format("its block_size of {} is not a power of two from 16 up", size);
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

// The inputs of one quantised product. All but the first two may be null.
struct QuantizedLayer {
  Value codes;
  Value scales;
  Value bias;
  Value zeros;
  Value block_of;
};

// [rows, K] by the layer's weights.
Value multiply_n_bits(const Node& node, Value x, const QuantizedLayer& layer, int64_t columns) {
  // Empty weights stand for a projection that is left out.
  if (layer.codes.empty()) return fill(x.graph(), x.dtype(), {x.dim(0), columns}, 0);
  const int bits = static_cast<int>(node.integer("bits", 4));
  const int64_t block_size = node.integer("block_size");
  const Dim blocks = ceil_div(x.dim(1), block_size);
  const Dim words = blocks * block_size * bits / 32;
  require_size(layer.codes, columns * words * 4, "B");
  require_size(layer.scales, columns * blocks, "scales");
  const bool packed_zeros = layer.zeros && layer.zeros.dtype() == DType::U8;
  if (layer.zeros)
    require_size(layer.zeros, columns * (packed_zeros ? ceil_div(blocks * bits, 8) : blocks),
                 "zero_points");
  if (layer.block_of) require(layer.block_of.size() >= x.dim(1), "g_idx is shorter than K");

  const auto scale = [&](const Expr& n, const Expr& block) {
    return layer.scales.at_flat(n * blocks + block);
  };
  const auto zero_point = [&](const Expr& n, const Expr& block) {
    if (!layer.zeros) return Expr(static_cast<float>(1 << (bits - 1)));
    return cast(Type::F32, packed_zeros ? packed_code(layer.zeros, n, block, blocks, bits)
                                        : layer.zeros.at_flat(n * blocks + block));
  };
  return multiply_quantized(x, {reshape(as_words(layer.codes), {columns, words}), bits, block_size,
                                scale, zero_point, packed_zeros || !layer.zeros, layer.block_of,
                                node.integer("accuracy_level", 0) == kInt8Accuracy});
}

Value apply_layer(const Node& node, Value x, const QuantizedLayer& layer, int64_t columns) {
  const int64_t depth = node.integer("K");
  require(x.dim(-1) == depth, "the input has {} columns, but K is {}", x.dim(-1).hint(), depth);
  const Shape rows = part(x.shape(), 0, -1);
  const Value flat = multiply_n_bits(node, reshape(x, {product(rows), depth}), layer, columns);
  const Value result = reshape(flat, join(rows, {columns}));
  if (!layer.bias) return result;
  require_shape(layer.bias, {columns}, "the bias");
  return elementwise(x.dtype(), {result, layer.bias}, [](const auto& v) { return v[0] + v[1]; });
}

Value matmul_n_bits(Lowering& c) {
  const QuantizedLayer layer{c.input(1), c.input(2), c.optional_input(5), c.optional_input(3),
                             c.optional_input(4)};
  return apply_layer(c.node, c.input(0), layer, c.node.integer("N"));
}

// The fused operators start with an optional residual sum, which they also give, and RMS norm.
Value normalized_input(Lowering& c, size_t sum_output, float default_epsilon) {
  Value x = c.input(0);
  if (c.has_input(1)) {
    require_broadcast(c.input(1), x.shape(), "the skip");
    x = elementwise(x.dtype(), {x, c.input(1)}, [](const auto& v) { return v[0] + v[1]; });
    c.set(sum_output, x);
  }
  if (!c.has_input(2)) return x;
  return scaled_rms_norm(x, -1, c.node.real("epsilon", default_epsilon), c.input(2), x.dtype());
}

Value fused_projection(Lowering& c, Value x, size_t index, std::string_view width) {
  const size_t first = 3 + 3 * index;
  return apply_layer(c.node, x, {c.input(first), c.input(first + 1), c.optional_input(first + 2)},
                     c.node.integer(width));
}

void gated_projections(Lowering& c) {
  const Value x = normalized_input(c, 1, 1e-5F);
  c.set(0, elementwise(x.dtype(), {fused_projection(c, x, 0, "N"), fused_projection(c, x, 1, "N")},
                       [](const auto& v) { return v[0] * sigmoid(v[0]) * v[1]; }));
}

void qkv_projections(Lowering& c) {
  const Value x = normalized_input(c, 3, 1e-6F);
  for (const size_t index : {0, 1, 2})
    c.set(index, fused_projection(c, x, index, index == 0 ? "Nq" : "Nkv"));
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
  const Dim size = table[axis];
  if (size == 0) return fill(c.graph, scales.dtype(), shape, 0);
  return c.graph.map(scales.dtype(), shape, [&](const Index& i) {
    const Expr given = indices.at(part(i, axis, end));
    const Expr index = cast(Type::Index, given);
    const Expr picked = clamp(select(index < 0, index + size, index), 0, size - 1);
    const Index at = join(join(part(i, 0, axis), {picked}), part(i, end));
    Index block = at;
    block[block_axis] = at[block_axis] / block_size;
    const Expr zero_point =
        c.has_input(3) ? code_at(c.input(3), blocks, block) : Expr(packed ? 1 << (bits - 1) : 0);
    const Expr value = (cast(Type::F32, code_at(data, table, at)) - cast(Type::F32, zero_point)) *
                       scales.at(block);
    // Unlike Gather, it gives zeros for an index out of range.
    return select((given >= -size) & (given < size), value, 0);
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
  const auto add_entry = [&](std::string_view name, void (*lower)(Lowering&)) -> Operator& {
    Operator& entry = t.add(name, lower, kMicrosoft).reads("block_size");
    entry.decline = decline_block_size;
    return entry;
  };
  add_entry("GatherBlockQuantized", [](Lowering& c) { c.set(0, gather_block_quantized(c)); })
      .ports(4)
      .reads("bits=2|4|8 gather_axis quantize_axis");
  add_entry("MatMulBnb4", [](Lowering& c) { c.set(0, matmul_bnb4(c)); })
      .ports(3)
      .reads("K N quant_type=0|1 transB?")
      .ignores("training_mode");
  add_entry("MatMulNBits", [](Lowering& c) { c.set(0, matmul_n_bits(c)); })
      .ports(6)
      .reads("K N accuracy_level bits=2|4|8")
      .ignores("weight_prepacked=0");
  add_entry("MatMulNBitsMlp", gated_projections)
      .ports(9, 2)
      .reads("K N accuracy_level bits=2|4|8 epsilon")
      .ignores("activation=silu");
  add_entry("MatMulNBitsQkv", qkv_projections)
      .ports(12, 4)
      .reads("K Nkv Nq accuracy_level bits=2|4|8 epsilon");
}

}  // namespace fuselage::onnx
