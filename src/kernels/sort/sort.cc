// Tiles are sorted in workgroup memory and then merged in pairs. Every run is cut to the number of
// elements wanted, so selecting a few from a long row costs little more than reading it.
#include "kernels/sort/sort.h"

#include <algorithm>

#include "base/error.h"
#include "graph/math.h"
#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int64_t kSortThreads = 256;
constexpr int64_t kMaxTile = 1024;

// Both kernels have the keys, [rows, length], as operand 0, and give [rows, runs, run length].
// A position beyond the row is padding, which sorts last.
void define_key(KernelWriter& kernel) {
  const Shape& keys = kernel.operand(0).extents;
  kernel.function("key", {{keys[0], INT32_MAX}}, Type::U32, 1, [&](const Index& p, int) {
    const Expr inside = p[1] < keys[1];
    return select(inside, kernel.read(0, p, inside), highest_of(DType::U32));
  });
  const Signature result{{product(kernel.node().shape)}, Type::U32, 1};
  kernel.store("store", result, 1,
               [&](const Index& p, int) { return Element{p[0], result.value(0)}; });
  kernel.set("THREADS", kSortThreads);
  kernel.set("RUNS", kernel.node().shape[1]);
  kernel.set("KEPT", kernel.node().shape[2]);
}

class SortTiles : public Primitive {
 public:
  explicit SortTiles(int64_t tile) : tile_(tile) {}
  std::string describe() const override { return fmt::format("sort tiles of {}", tile_); }

  void generate(KernelWriter& kernel) const override {
    const Dim tiles = kernel.node().shape[0] * kernel.node().shape[1];
    const int64_t slots = std::max(tile_, 2 * kSortThreads);
    define_key(kernel);
    kernel.set("TILE", tile_);
    kernel.set("TILES", tiles);
    kernel.set("SLOTS", slots);
    kernel.launch("sort/tiles.wgsl", ceil_div(tiles, slots / tile_));
  }

 private:
  int64_t tile_;
};

// Operand 1 holds the runs to merge.
class MergeRuns : public Primitive {
 public:
  std::string describe() const override { return "merge runs"; }

  void generate(KernelWriter& kernel) const override {
    const Shape& runs = kernel.operand(1).extents;
    const Dim count = product(kernel.node().shape);
    define_key(kernel);
    kernel.function("run", {{runs[0], runs[1] + 1, runs[2]}}, Type::U32, 1,
                    [&](const Index& p, int) {
                      const Expr exists = p[1] < runs[1];
                      return select(exists, kernel.read(1, p, exists), INT32_MAX - 1);
                    });
    kernel.set("LENGTH", runs[2]);
    kernel.set("COUNT", count);
    kernel.launch("sort/merge.wgsl", ceil_div(count, kSortThreads));
  }
};

// `keys` is [rows, length], of U32.
Value sort_words(Value keys, const Dim& count) {
  Graph& graph = keys.graph();
  const auto whole = [](Value x, int64_t rereads) {
    return Operand(x.shape(), [&](const Index& i) { return x.at(i); }, rereads);
  };
  int64_t tile = 8;
  while (tile < kMaxTile && keys.dim(1) > tile) tile *= 2;
  const Dim tiles = keys.dim(1) > tile ? ceil_div(keys.dim(1), tile) : 1;
  if (!tiles.is(1)) keys = place(keys, Placement::Stored);
  Value runs = graph.kernel(std::make_shared<SortTiles>(tile), DType::I32,
                            {keys.dim(0), tiles, min(count, tile)}, {whole(keys, 1)});
  for (int64_t covered = tile; keys.dim(1) > covered;) {
    covered *= 2;
    const Dim merged = keys.dim(1) > covered ? ceil_div(keys.dim(1), covered) : 1;
    runs = graph.kernel(std::make_shared<MergeRuns>(), DType::I32,
                        {keys.dim(0), merged, min(count, covered)},
                        {whole(keys, 16), whole(runs, 16)});
  }
  return reshape(runs, {keys.dim(0), count});
}

// A word whose unsigned order is that of `x`; for 64 bits, that of its upper half.
Expr ordered_word(const Expr& x) {
  const Expr sign = Expr::literal(Type::U32, 0x80000000);
  if (x.type() == Type::F32) {
    const Expr bits = bitcast(Type::U32, x);
    return select(is_nan(x), highest_of(DType::U32), select(bits > sign, !bits, bits | sign));
  }
  const bool wide = x.type() == Type::I64 || x.type() == Type::U64;
  const Expr word = cast(Type::U32, wide ? x >> 32 : x);
  return x.type() == Type::I32 || x.type() == Type::I64 ? word ^ sign : word;
}

// Element [r, c] is that of `x` at [r, order[r, c]].
Value reorder(Value x, Value order) {
  return x.graph().map(x.dtype(), order.shape(),
                       [&](const Index& i) { return x.at({i[0], order.at(i)}); });
}

}  // namespace

Value argsort(Value x, const Dim& count, bool descending) {
  const Shape outer = part(x.shape(), 0, -1);
  const Shape shape = join(outer, {count});
  if (product(shape) == 0) return fill(x.graph(), DType::I32, shape, 0);
  const Value rows = reshape(x, {product(outer), x.dim(-1)});
  const auto keys = [&](Expr (*word)(const Expr&)) {
    return elementwise(DType::U32, {rows},
                       [&](const auto& e) { return descending ? !word(e[0]) : word(e[0]); });
  };
  if (bit_width(x.dtype()) < 64) return reshape(sort_words(keys(ordered_word), count), shape);
  // The sort is stable, so sorting by the lower half and then by the upper sorts by both.
  const Value by_low =
      sort_words(keys([](const Expr& e) { return cast(Type::U32, e); }), x.dim(-1));
  return reshape(reorder(by_low, sort_words(reorder(keys(ordered_word), by_low), count)), shape);
}

}  // namespace fuselage
