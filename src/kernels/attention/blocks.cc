#include "kernels/attention/blocks.h"

#include <algorithm>

#include "base/error.h"
#include "graph/math.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

class FusedAttention : public Kernel {
 public:
  FusedAttention(const Blocks& blocks, Zeroing zeroing) : blocks_(blocks), zeroing_(zeroing) {}

  std::string describe() const override {
    return fmt::format("attention {}, zeroing {}", blocks_.text(), static_cast<int>(zeroing_));
  }
  std::optional<Hash> settings() const override {
    const auto& [matrix_units, queries, keys, depth, value_depth, threads] = blocks_;
    return hash_of(describe(), matrix_units, queries, keys, depth, value_depth, threads);
  }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const Dim keys = kernel.operand(kKey).extents[1];
    const Dim query_blocks = ceil_div(shape[1], blocks_.queries);
    const Dim key_blocks = ceil_div(keys, blocks_.keys);
    write_loader(kernel, "load_query", kQuery, query_blocks * blocks_.queries, blocks_.depth);
    write_loader(kernel, "load_key", kKey, key_blocks * blocks_.keys, blocks_.depth);
    write_loader(kernel, "load_value", kValue, key_blocks * blocks_.keys, blocks_.value_depth);

    const Signature scores{
        {shape[0], query_blocks * blocks_.queries, key_blocks * (blocks_.keys / 4)}, Type::F32, 4};
    kernel.function("score", scores, Type::F32, 4, [&](const Index& p, int lane) {
      const Expr key = p[2] * 4 + lane;
      const Index at = {p[0], min(p[1], shape[1] - 1), key};
      const Expr visible = (key >= kernel.read(kFirstKey, {at[0], at[1]})) &
                           (key < kernel.read(kEndKey, {at[0], at[1]}));
      return select(visible, kernel.read(kScore, at, key < keys, {scores.value(lane)}), -kInfinity);
    });
    const auto key_block = [&](const Index& p, int lane) {
      const Expr last_query = min((p[1] + 1) * blocks_.queries, shape[1]) - 1;
      return lane == 0
                 ? kernel.read(kFirstKey, {p[0], p[1] * blocks_.queries}) / blocks_.keys
                 : (kernel.read(kEndKey, {p[0], last_query}) + blocks_.keys - 1) / blocks_.keys;
    };
    kernel.function("visible_blocks", {{shape[0], query_blocks}}, Type::U32, 2, key_block);
    kernel.function("sink", {{shape[0]}}, Type::F32, 1,
                    [&](const Index& p, int) { return kernel.read(kSink, {p[0]}); });
    const Signature result{
        {shape[0], query_blocks * blocks_.queries, blocks_.value_depth / width()},
        Type::F32,
        width()};
    kernel.store("store", result, width(), [&](const Index& p, int lane) {
      const Expr column = p[2] * width() + lane;
      return Element{flatten(Index{p[0], p[1], column}, shape), result.value(lane),
                     (p[1] < shape[1]) & (column < shape[2])};
    });

    kernel.set("THREADS", blocks_.threads);
    kernel.set("QUERIES", blocks_.queries);
    kernel.set("KEYS", blocks_.keys);
    kernel.set("DEPTH", blocks_.depth);
    kernel.set("VALUE_DEPTH", blocks_.value_depth);
    kernel.set("QUERY_BLOCKS", query_blocks);
    kernel.set("KEY_LOADS", ceil_div(blocks_.keys * blocks_.depth / width(), blocks_.threads));
    kernel.set("ZEROING", static_cast<int>(zeroing_));
    if (blocks_.matrix_units) {
      const int unit = kernel.target().matrix_tile;
      const int parts = kernel.target().subgroup_size / unit;
      const bool causal = (kernel.operand(kEndKey).body->vars & 2) != 0;  // the query's coordinate
      kernel.set("CAUSAL", static_cast<int>(causal));
      if (causal) kernel.set("BATCH", shape[0]);
      kernel.set("UNIT", unit);
      kernel.set("PARTS", parts);
      kernel.set("DEPTH_UNITS", blocks_.depth / unit);
      kernel.set("KEY_UNITS", blocks_.keys / unit);
      kernel.set("KEY_OCTETS", blocks_.keys / 8 / parts);
      // The result is drained through the scores' memory, in rounds that fit it.
      int round = blocks_.keys / unit;
      while (blocks_.value_depth / unit % round != 0 || round * unit % (8 * parts) != 0) --round;
      kernel.set("ROUND_UNITS", round);
      kernel.set("ROUNDS", blocks_.value_depth / unit / round);
      kernel.set("ROUND_OCTETS", round * unit / 8 / parts);
      kernel.set("QUERY_LOADS", ceil_div(blocks_.queries * blocks_.depth / 8, blocks_.threads));
      kernel.set("VALUE_LOADS", ceil_div(blocks_.keys * blocks_.value_depth / 8, blocks_.threads));
      kernel.use_matrix_units();
    } else {
      kernel.set("ROWS", blocks_.queries / 16);
      kernel.set("QUADS", blocks_.value_depth / 32);
    }
    kernel.launch(blocks_.matrix_units ? "attention/matrix.wgsl" : "attention/plain.wgsl",
                  shape[0] * query_blocks);
  }

 private:
  int width() const { return blocks_.matrix_units ? 8 : 4; }

  void write_loader(KernelWriter& kernel, const char* name, int operand, const Dim& lines,
                    int depth) const {
    const Shape& extents = kernel.operand(operand).extents;
    const Signature signature{{extents[0], lines, depth / width()}};
    const auto element = [&](const Index& p, int lane) {
      const Expr column = p[2] * width() + lane;
      return kernel.read(operand, {p[0], p[1], column},
                         (p[1] < extents[1]) & (column < extents[2]));
    };
    if (blocks_.matrix_units) {
      kernel.packed_halves(name, signature, element);
    } else {
      kernel.function(name, signature, Type::F32, width(), element);
    }
    if (operand == kKey || (operand == kValue && blocks_.matrix_units)) kernel.split_off_fetches();
  }

  Blocks blocks_;
  Zeroing zeroing_;
};

}  // namespace

int Blocks::workgroup_bytes() const {
  if (!matrix_units)
    return (queries * (depth + 4 + 36 + 8) + keys * (std::max(depth, value_depth) + 4)) * 4;
  const int block = keys * (depth + value_depth + 16) + queries * (keys + 8);
  return std::max(queries * (depth + 8), block) * 2 + queries * (keys + 4) * 4 + 16;
}

std::string Blocks::text() const {
  return fmt::format("{} {}x{}", matrix_units ? "matrix" : "plain", queries, keys);
}

KernelPtr block_attention_kernel(const Blocks& blocks, Zeroing zeroing) {
  return std::make_shared<FusedAttention>(blocks, zeroing);
}

}  // namespace fuselage
