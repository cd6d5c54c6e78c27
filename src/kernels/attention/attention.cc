#include "kernels/attention/attention.h"

#include <algorithm>

#include "base/error.h"
#include "graph/math.h"
#include "graph/views.h"
#include "kernels/attention/decode.h"
#include "kernels/reduce/reduce.h"
#include "kernels/rows/rows.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kMinQueries = 2;
constexpr int kMaxDepth = 256;
constexpr int kSubgroups = 4;  // in a workgroup that uses matrix units

struct Blocks {
  bool matrix_units;
  int queries;
  int keys;
  int depth;  // both padded
  int value_depth;
  int threads;
};

int round_up(const Dim& size, int step) {
  return static_cast<int>(ceil_div(size, step).hint()) * step;
}

int matrix_bytes(const Blocks& b) {
  const int block = b.keys * (b.depth + b.value_depth + 16) + b.queries * (b.keys + 8);
  return std::max(b.queries * (b.depth + 8), block) * 2 + b.queries * (b.keys + 4) * 4 + 16;
}

std::optional<Blocks> choose_blocks(DType dtype, const Attention& a, const Target& target) {
  if (!a.depth.is_constant() || !a.value_depth.is_constant() || a.queries < kMinQueries ||
      a.keys == 0 || a.depth == 0 || max(a.depth, a.value_depth) > kMaxDepth) {
    return {};
  }
  const int unit = target.matrix_tile;
  const bool halves = dtype == DType::F16 || (dtype == DType::F32 && target.f16_products);
  // The threads that share a query each take whole vectors of a fragment's row.
  if (halves && unit > 0 && target.subgroup_size >= unit &&
      8 * target.subgroup_size <= unit * unit) {
    // Short blocks let more workgroups share a compute unit, which pays when there are enough.
    const bool many = a.batch.bucket() * a.queries.bucket() >= unit * target.groups_to_fill(4);
    for (const int keys : {(many ? 2 : 4) * unit, 2 * unit}) {
      const Blocks blocks{true,
                          kSubgroups * unit,
                          keys,
                          round_up(a.depth, 16),
                          round_up(a.value_depth, 16),
                          kSubgroups * target.subgroup_size};
      if (matrix_bytes(blocks) <= target.max_workgroup_bytes) return blocks;
    }
  }
  // More queries share each key that is read, but leave fewer workgroups.
  for (const auto& [queries, needed] : {std::pair(64, 4), std::pair(32, 1), std::pair(16, 0)}) {
    const int64_t groups = a.batch.bucket() * ((a.queries.bucket() + queries - 1) / queries);
    const Blocks blocks{false, queries, 32, round_up(a.depth, 4), round_up(a.value_depth, 32), 128};
    const int bytes = (queries * (blocks.depth + 4 + 36 + 8) +
                       32 * (std::max(blocks.depth, blocks.value_depth) + 4)) *
                      4;
    // The longest blocks pay only where three fit on a compute unit.
    const int limit =
        queries > 32 ? target.max_workgroup_bytes * 2 / 3 : target.max_workgroup_bytes;
    if (bytes <= limit && groups >= target.groups_to_fill(needed)) return blocks;
  }
  return {};
}

class FusedAttention : public Primitive {
 public:
  FusedAttention(const Blocks& blocks, Zeroing zeroing) : blocks_(blocks), zeroing_(zeroing) {}

  std::string describe() const override {
    return fmt::format("attention {} {}x{}, zeroing {}", blocks_.matrix_units ? "matrix" : "plain",
                       blocks_.queries, blocks_.keys, static_cast<int>(zeroing_));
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
      while (blocks_.value_depth / unit % round != 0) --round;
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

KeyRange visible_keys(const Attention& a, const Expr& batch, const Expr& query) {
  if (!a.visible) return {0, a.keys};
  const KeyRange range = a.visible(batch, query);
  return {clamp(range.first, 0, a.keys), clamp(range.end, 0, a.keys)};
}

Expr visible_score(const Attention& a, const Expr& product, const Index& at) {
  const KeyRange range = visible_keys(a, at[0], at[1]);
  return select((at[2] >= range.first) & (at[2] < range.end), a.score(product, at), -kInfinity);
}

// Zero where no query looks, since a weight of zero would not hide a NaN.
Expr visible_value(const Attention& a, const Expr& batch, const Expr& key, const Expr& column) {
  return masked(a.value(batch, key, column), (key >= visible_keys(a, batch, 0).first) &
                                                 (key < visible_keys(a, batch, a.queries - 1).end));
}

bool is_decoding(const Attention& a) {
  return a.queries.is(1) && a.depth.is_constant() && a.value_depth.is_constant() && a.keys > 0 &&
         min(a.depth, a.value_depth) > 0 && max(a.depth, a.value_depth) <= kMaxDepth;
}

}  // namespace

std::vector<Operand> operands_of(const Attention& a, int64_t key_rereads) {
  // One query reads no key outside its range, so nothing needs hiding.
  const bool exact = a.queries.is(1);
  const auto value = [&](const Index& i) {
    return exact ? a.value(i[0], i[1], i[2]) : visible_value(a, i[0], i[1], i[2]);
  };
  const auto score = [&](const Index& i) { return a.score(Expr::arg(0, Type::F32), i); };
  return {
      Operand({a.batch, a.queries, a.depth},
              [&](const Index& i) { return a.query(i[0], i[1], i[2]); }),
      Operand(
          {a.batch, a.keys, a.depth}, [&](const Index& i) { return a.key(i[0], i[1], i[2]); },
          key_rereads),
      Operand({a.batch, a.keys, a.value_depth}, value, key_rereads),
      Operand({a.batch, a.queries, a.keys}, score),
      Operand({a.batch, a.queries},
              [&](const Index& i) { return visible_keys(a, i[0], i[1]).first; }),
      Operand({a.batch, a.queries},
              [&](const Index& i) { return visible_keys(a, i[0], i[1]).end; }),
      Operand({a.batch}, [&](const Index& i) { return a.sink ? a.sink(i[0]) : Expr(-kInfinity); })};
}

Value attention_scores(Graph& graph, DType dtype, const Attention& a) {
  const Value products = multiply(
      graph, DType::F32, {a.batch, a.queries, a.keys, a.depth}, a.query,
      [&](const Expr& g, const Expr& k, const Expr& n) { return a.key(g, n, k); },
      dtype == DType::F16);
  return graph.map(DType::F32, products.shape(),
                   [&](const Index& i) { return visible_score(a, products.at(i), i); });
}

Value attention_weights(Graph& graph, DType dtype, const Attention& a) {
  Value scores = attention_scores(graph, dtype, a);
  if (a.sink) {
    const auto sink = [&](const Index& i) { return a.sink(i[0]); };
    scores = concat({scores, graph.map(DType::F32, {a.batch, a.queries, 1}, sink)}, 2);
  }
  const Value weights = softmax(scores);
  const Value peaks = reduce_axes(Reducer::Max, scores, {2});
  return graph.map(DType::F32, {a.batch, a.queries, a.keys}, [&](const Index& i) {
    const Expr w = weights.at(i);
    if (a.zeroing == Zeroing::AllMasked)
      return select(
          equal(bitcast(Type::U32, peaks.at({i[0], i[1], 0})), bitcast(Type::U32, -kInfinity)),
          0.0F, w);
    return a.zeroing == Zeroing::AnyNaN ? select(is_nan(w), 0.0F, w) : w;
  });
}

bool has_fused_kernel(DType dtype, const Attention& attention, const Target& target) {
  return is_decoding(attention) || choose_blocks(dtype, attention, target).has_value();
}

Value attend(Graph& graph, DType dtype, const Attention& a) {
  if (is_decoding(a)) return attend_one_query(graph, dtype, a);
  if (const std::optional<Blocks> blocks = choose_blocks(dtype, a, graph.target())) {
    return graph.kernel(std::make_shared<FusedAttention>(*blocks, a.zeroing), dtype,
                        {a.batch, a.queries, a.value_depth},
                        operands_of(a, 1 + a.queries.hint() / blocks->queries));
  }
  const Value weights = attention_weights(graph, dtype, a);
  return multiply(
      graph, dtype, {a.batch, a.queries, a.value_depth, a.keys},
      [&](const Expr& g, const Expr& m, const Expr& k) { return weights.at({g, m, k}); },
      [&](const Expr& g, const Expr& k, const Expr& n) { return visible_value(a, g, k, n); });
}

}  // namespace fuselage
