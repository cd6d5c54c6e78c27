// Selection for sorting and suppression.
#include <algorithm>

#include "base/error.h"
#include "graph/math.h"
#include "graph/views.h"
#include "kernels/sort/sort.h"
#include "kernels/suppress/suppress.h"
#include "primitives/reduce.h"
#include "primitives/sort.h"
#include "select/selector.h"

namespace fuselage {
namespace {

constexpr int64_t kMaxSortTile = kMergeBlock;
constexpr int64_t kMinSortChunk = 8;
constexpr int64_t kMaxSortChunk = 256;
constexpr int64_t kTableWordsPerUnit = int64_t{1} << 16;
constexpr int64_t kMaxTableSpan = 1024;  // in words of items

// The length of a row, or if that varies, the most that the plan's merges will cover.
int64_t longest_row(const Dim& length) {
  if (length.is_constant()) return length.hint();
  int64_t covered = kMaxSortTile;
  while (length > covered) covered *= 2;
  return covered;
}

// The size that leaves as many chunks as there are keys in `count` of them; 0 if that saves little.
int64_t chunk_for(int64_t longest, const Dim& count) {
  if (!count.is_constant() || longest <= kMaxSortTile) return 0;
  int64_t chunk = kMinSortChunk;
  while (chunk < kMaxSortChunk && 2 * chunk * chunk * count.hint() < longest) chunk *= 2;
  return 8 * chunk * count.hint() <= longest ? chunk : 0;
}

// A row's `count` least keys lie in the `count` chunks whose own least keys are least.
Value sort_best_chunks(Value keys, const Dim& count, int64_t chunk) {
  Graph& graph = keys.graph();
  const Dim rows = keys.dim(0);
  const auto key_at = [&](const Expr& row, const Expr& position) {
    const Expr inside = position < keys.dim(1);
    return select(inside, keys.at({row, position}, inside), highest_of(DType::U32));
  };
  const Value leaders = reduce(
      graph, Reducer::Min, DType::U32, {rows, ceil_div(longest_row(keys.dim(1)), chunk)}, {chunk},
      [&](const Index& i, const Index& r) { return key_at(i[0], i[1] * chunk + r[0]); });
  const Value best = sort_words(leaders, count);
  // Taking those chunks in the order of the row keeps equal keys in theirs, and padding last.
  const Value in_row_order =
      count.is(1)
          ? fill(graph, DType::I32, best.shape(), 0)
          : sort_words(elementwise(DType::U32, {best}, [](const auto& e) { return e[0]; }), count);
  const auto position_of = [&](const Expr& row, const Expr& candidate) {
    const Expr chosen = best.at({row, in_row_order.at({row, candidate / chunk})});
    return cast(Type::Index, chosen) * chunk + candidate % chunk;
  };
  const Value candidates = graph.map(DType::U32, {rows, count * chunk}, [&](const Index& i) {
    return key_at(i[0], position_of(i[0], i[1]));
  });
  const Value order = sort_words(candidates, count);
  return graph.map(DType::I32, order.shape(), [&](const Index& i) {
    return position_of(i[0], cast(Type::Index, order.at(i)));
  });
}

Value sort_by_merging(Value keys, const Dim& count, Selector& s) {
  const Dim length = keys.dim(1);
  int64_t tile = 8;
  while (tile < kMaxSortTile && (!length.is_constant() || length > tile)) tile *= 2;
  tile = s.number("sort.tile", {8, 16, 32, 64, 128, 256, 512, kMaxSortTile}, tile);
  // Keyed runs take twice the memory, and their padding may double that.
  const bool has_room = keys.size().typical() * 16 <= s.target.max_buffer_bytes;
  const bool long_runs = count.typical() >= kMergeBlock / 2 || count.hash() == length.hash();
  const bool in_blocks = length > tile && s.flag("sort.blocks", has_room && long_runs);
  const auto step = [&](KernelPtr kernel, int64_t covered, std::vector<Operand> operands) {
    const bool last = length <= covered;
    Shape runs = {keys.dim(0), last ? 1 : ceil_div(length, covered),
                  last ? count : least(count, covered)};
    if (in_blocks && !last) runs.emplace_back(2);
    return s.graph.apply(std::move(kernel), DType::I32, runs, std::move(operands));
  };
  if (length > tile && !in_blocks) keys = place(keys, Placement::Stored);
  const bool fills = keys.size().typical() >= 2 * kMergeBlock * s.target.compute_units;
  const bool merges = s.flag("sort.merged_tiles", fills);
  Value runs = step(sort_tiles_kernel(tile, merges), tile, {Operand(keys)});
  for (int64_t covered = tile; length > covered;) {
    covered *= 2;
    runs = in_blocks ? step(merge_blocks_kernel(), covered, {Operand(runs)})
                     : step(merge_runs_kernel(), covered, {Operand(keys, 16), Operand(runs, 16)});
  }
  return runs;
}

Value suppress_directly(Value node, Selector& s) {
  const Dim items = node.dim(1);
  const int64_t most_words = s.target.max_workgroup_bytes / 4 - 16;
  if (items > most_words * 32) {
    fail(ErrorKind::Unsupported, "there are {} candidates; this device can hold {}", items.hint(),
         most_words * 32);
  }
  int64_t words = 1024;
  while (items > words * 32) words = std::min(words * 2, most_words);
  return s.use(node, suppress_kernel(words));
}

// The table must not count against the device's limits at sizes that do not use it.
Value suppress_by_table(Value node, int64_t budget, Selector& s) {
  int64_t widest = kMaxTableSpan;
  while (32 * widest * widest > budget) --widest;
  const Dim span = least(ceil_div(node.dim(1), 32), widest);
  const Dim rows = least(node.dim(0), greatest(budget / (32 * span * span), 1));
  const std::vector<Operand>& operands = node->operands;
  const Value table = s.scratch(s.graph.apply(conflict_table_kernel(), DType::U32,
                                              {rows, span, span * 32}, {operands[0], operands[1]}));
  return s.graph.apply(suppress_by_table_kernel(kMaxTableSpan), node.dtype(), node.shape(),
                       {operands[0], Operand(table), operands[2]});
}

}  // namespace

Value select_sort(Value node, Selector& s) {
  const Value keys = s.graph.map(DType::U32, node->operands[0]);
  const Dim count = node.dim(1);
  const int64_t longest = longest_row(keys.dim(1));
  const int64_t chunk = chunk_for(longest, count);
  // It takes more dispatches, which pays once the tiles would not all be sorted at the same time.
  // Rows that are only a batch may be many too, and then the gain is far greater than the loss.
  const bool many_tiles = (!keys.dim(0).is_constant() && keys.dim(1).is_constant()) ||
                          keys.dim(0).typical() * longest > s.target.compute_units * kMaxSortTile;
  return chunk > 0 && s.flag("sort.chunks", many_tiles) ? sort_best_chunks(keys, count, chunk)
                                                        : sort_by_merging(keys, count, s);
}

Value select_suppression(Value node, Selector& s) {
  const int64_t budget =
      std::min({s.target.compute_units * kTableWordsPerUnit, s.target.max_binding_bytes / 4,
                32 * kMaxTableSpan * kMaxTableSpan});
  const Dim span = ceil_div(node.dim(1), 32);
  const Dim fits = at_least(budget, node.dim(0) * span * span * 32);
  const Dim tabled = fits.is(0) || !s.flag("suppress.table", true) ? 0 : fits;
  return s.either(node, {{1 - tabled, [&] { return suppress_directly(node, s); }},
                         {tabled, [&] { return suppress_by_table(node, budget, s); }}});
}

}  // namespace fuselage
