#include "kernels/attention/blocks.h"

#include <algorithm>

#include "base/error.h"
#include "graph/math.h"
#include "kernels/fragments.h"
#include "primitives/mask_survey.h"

namespace fuselage {
namespace {

const char* name_of(const Blocks& blocks) {
  return blocks.open_fragments ? "registers" : blocks.matrix_units ? "matrix" : "plain";
}

class FusedAttention : public Kernel {
 public:
  FusedAttention(const Blocks& blocks, Zeroing zeroing, Totals totals)
      : blocks_(blocks), zeroing_(zeroing), totals_(totals) {}

  std::string describe() const override {
    return fmt::format("attention {}, zeroing {}{}", blocks_.text(), static_cast<int>(zeroing_),
                       totals_ == Totals::Stored ? ", split" : "");
  }
  std::optional<Hash> settings() const override {
    return hash_of(describe(), blocks_.depth, blocks_.value_depth, blocks_.threads);
  }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const Dim keys = kernel.operand(kKey).extents[1];
    const Dim query_blocks = ceil_div(shape[1], blocks_.queries);
    const Dim key_blocks = ceil_div(keys, blocks_.keys);
    write_loader(kernel, "load_query", kQuery, query_blocks * blocks_.queries, blocks_.depth);
    write_loader(kernel, "load_key", kKey, key_blocks * blocks_.keys, blocks_.depth);
    write_loader(kernel, "load_value", kValue, key_blocks * blocks_.keys, blocks_.value_depth);

    write_scores(kernel, query_blocks, key_blocks);
    write_ranges(kernel, query_blocks);
    kernel.function("sink", {{shape[0]}}, Type::F32, 1,
                    [&](const Index& p, int) { return kernel.read(kSink, {p[0]}); });
    const Dim sums = shape[2] - (totals_ == Totals::Stored ? 4 : 0);
    const int stored = blocks_.open_fragments ? 4 : width();
    const Signature result{{shape[0], query_blocks * blocks_.queries, blocks_.value_depth / stored},
                           Type::F32,
                           stored};
    kernel.store("store", result, stored, [&](const Index& p, int lane) {
      const Expr column = p[2] * stored + lane;
      return Element{flatten(Index{p[0], p[1], column}, shape), result.value(lane),
                     (p[1] < shape[1]) & (column < sums)};
    });
    if (totals_ == Totals::Stored) {
      const Signature pair{{shape[0], query_blocks * blocks_.queries}, Type::F32, 2};
      kernel.store("store_totals", pair, 4, [&](const Index& p, int lane) {
        return Element{flatten(Index{p[0], p[1], sums + lane}, shape), pair.value(lane % 2),
                       p[1] < shape[1]};
      });
    }
    kernel.set("SPLIT", static_cast<int>(totals_ == Totals::Stored));

    kernel.set("THREADS", blocks_.threads);
    kernel.set("QUERIES", blocks_.queries);
    kernel.set("KEYS", blocks_.keys);
    kernel.set("DEPTH", blocks_.depth);
    kernel.set("VALUE_DEPTH", blocks_.value_depth);
    kernel.set("QUERY_BLOCKS", query_blocks);
    kernel.set("KEY_LOADS", ceil_div(blocks_.keys * blocks_.depth / width(), blocks_.threads));
    kernel.set("ZEROING", static_cast<int>(zeroing_));
    if (blocks_.matrix_units) {
      set_units(kernel);
    } else {
      kernel.set("ROWS", blocks_.queries / 16);
      kernel.set("QUADS", blocks_.value_depth / 32);
    }
    kernel.launch(fmt::format("attention/{}.wgsl", name_of(blocks_)), shape[0] * query_blocks);
  }

 private:
  int width() const { return blocks_.matrix_units ? 8 : 4; }

  static bool is_surveyed(const KernelWriter& kernel) {
    return kernel.node().operands.size() > kSurvey;
  }

  void set_units(KernelWriter& kernel) const {
    const Target& target = kernel.target();
    const int unit = blocks_.open_fragments ? kFragmentColumns : target.matrix_tile;
    // Bit 1 is the query's coordinate.
    const bool causal = (kernel.operand(kEndKey).body->vars & 2) != 0 || is_surveyed(kernel);
    kernel.set("CAUSAL", static_cast<int>(causal));
    if (causal) kernel.set("BATCH", kernel.node().shape[0]);
    kernel.set("DEPTH_UNITS", blocks_.depth / unit);
    kernel.set("KEY_UNITS", blocks_.keys / unit);
    kernel.set("QUERY_LOADS", ceil_div(blocks_.queries * blocks_.depth / 8, blocks_.threads));
    kernel.set("VALUE_LOADS", ceil_div(blocks_.keys * blocks_.value_depth / 8, blocks_.threads));
    if (blocks_.open_fragments) {
      kernel.set("ROW_UNITS",
                 blocks_.queries * target.subgroup_size / blocks_.threads / fragment_rows(target));
      kernel.set("VALUE_UNITS", blocks_.value_depth / unit);
      return use_open_fragments(kernel);
    }
    const int parts = target.subgroup_size / unit;
    kernel.set("UNIT", unit);
    kernel.set("PARTS", parts);
    kernel.set("KEY_OCTETS", blocks_.keys / 8 / parts);
    // The result is drained through the scores' memory, in rounds that fit it.
    int round = blocks_.keys / unit;
    while (blocks_.value_depth / unit % round != 0 || round * unit % (8 * parts) != 0) --round;
    kernel.set("ROUND_UNITS", round);
    kernel.set("ROUNDS", blocks_.value_depth / unit / round);
    kernel.set("ROUND_OCTETS", round * unit / 8 / parts);
    kernel.use_matrix_units();
  }

  void write_scores(KernelWriter& kernel, const Dim& query_blocks, const Dim& key_blocks) const {
    const Shape& extents = kernel.operand(kScore).extents;
    const Signature scores{
        {extents[0], query_blocks * blocks_.queries, key_blocks * (blocks_.keys / 4)},
        Type::F32,
        4};
    const auto score = [&](AttentionOperand operand, const Index& p, int lane) {
      const Expr key = p[2] * 4 + lane;
      return kernel.read(operand, {p[0], min(p[1], extents[1] - 1), key},
                         operand == kScore ? key < extents[2] : true, {scores.value(lane)});
    };
    kernel.function("score", scores, Type::F32, 4, [&](const Index& p, int lane) {
      const Expr key = p[2] * 4 + lane;
      const Index query = {p[0], min(p[1], extents[1] - 1)};
      const Expr visible =
          (key >= kernel.read(kFirstKey, query)) & (key < kernel.read(kEndKey, query));
      return select(visible, score(kScore, p, lane), -kInfinity);
    });
    if (!blocks_.open_fragments) return;
    kernel.function("clear_score", scores, Type::F32, 4, [&](const Index& p, int lane) {
      return score(is_surveyed(kernel) ? kClearScore : kScore, p, lane);
    });
  }

  // The blocks of keys that any of a block of queries sees, and those that all see whole and
  // unmasked.
  void write_ranges(KernelWriter& kernel, const Dim& query_blocks) const {
    const Shape& shape = kernel.node().shape;
    const auto limit = [&](const Index& p, bool is_end, bool for_all) {
      // Whether the greatest of the queries' limits counts, which is also the last query's.
      const bool greatest = is_end != for_all;
      const Expr query =
          greatest ? min((p[1] + 1) * blocks_.queries, shape[1]) - 1 : p[1] * blocks_.queries;
      Expr key = cast(Type::I32, kernel.read(is_end ? kEndKey : kFirstKey, {p[0], query}));
      if (is_surveyed(kernel)) {
        const int field = (for_all ? kFirstClear : kFirstVisible) + (is_end ? 1 : 0);
        Expr surveyed;
        for (int offset = 0; offset < blocks_.queries; offset += kSurveyedQueries) {
          const Expr tile = min(p[1] * blocks_.queries + offset, shape[1] - 1) / kSurveyedQueries;
          const Expr own = kernel.read(kSurvey, {p[0], tile, field});
          surveyed = offset == 0 ? own : greatest ? max(surveyed, own) : min(surveyed, own);
        }
        key = is_end ? min(key, surveyed) : max(key, surveyed);
      }
      return (cast(Type::U32, key) + (greatest ? blocks_.keys - 1 : 0)) / blocks_.keys;
    };
    const Signature block{{shape[0], query_blocks}};
    kernel.function("visible_blocks", block, Type::U32, 2,
                    [&](const Index& p, int lane) { return limit(p, lane == 1, false); });
    if (!blocks_.open_fragments) return;
    // Two copies of a score that reads memory would compile for longer, and be no quicker.
    const bool pays = is_surveyed(kernel) || !kernel.operand(kScore).body->reads_memory;
    kernel.function("clear_blocks", block, Type::U32, 2, [&](const Index& p, int lane) {
      return pays ? limit(p, lane == 1, true) : zero(Type::U32);
    });
  }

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
  Totals totals_;
};

}  // namespace

int Blocks::workgroup_bytes() const {
  if (!matrix_units)
    return (queries * (depth + 4 + 36 + 8) + keys * (std::max(depth, value_depth) + 4)) * 4;
  if (open_fragments)
    return std::max(queries * (depth + 8), keys * (depth + value_depth + 16)) * 2 + 16;
  const int block = keys * (depth + value_depth + 16) + queries * (keys + 8);
  return std::max(queries * (depth + 8), block) * 2 + queries * (keys + 4) * 4 + 16;
}

std::string Blocks::text() const {
  return fmt::format("{} {}x{}", name_of(*this), queries, keys) +
         (open_fragments ? fmt::format(" threads {}", threads) : "");
}

KernelPtr block_attention_kernel(const Blocks& blocks, Zeroing zeroing, Totals totals) {
  return std::make_shared<FusedAttention>(blocks, zeroing, totals);
}

}  // namespace fuselage
