// Selection for sorting and suppression.
#include <algorithm>

#include "base/error.h"
#include "graph/views.h"
#include "kernels/sort/sort.h"
#include "kernels/suppress/suppress.h"
#include "select/selector.h"

namespace fuselage {
namespace {

constexpr int64_t kMaxSortTile = 1024;

}  // namespace

Value select_sort(Value node, Selector& s) {
  Value keys = s.graph.map(DType::U32, node->operands[0]);
  const Dim length = keys.dim(1);
  const Dim count = node.dim(1);
  int64_t tile = 8;
  while (tile < kMaxSortTile && (!length.is_constant() || length > tile)) tile *= 2;
  tile = s.number("sort.tile", {8, 16, 32, 64, 128, 256, 512, kMaxSortTile}, tile);
  const auto runs_of = [&](int64_t covered) {
    return Shape{keys.dim(0), length > covered ? ceil_div(length, covered) : 1,
                 length > covered ? least(count, covered) : count};
  };
  if (length > tile) keys = place(keys, Placement::Stored);
  Value runs = s.graph.apply(sort_tiles_kernel(tile), DType::I32, runs_of(tile), {Operand(keys)});
  for (int64_t covered = tile; length > covered;) {
    covered *= 2;
    runs = s.graph.apply(merge_runs_kernel(), DType::I32, runs_of(covered),
                         {Operand(keys, 16), Operand(runs, 16)});
  }
  return runs;
}

Value select_suppression(Value node, Selector& s) {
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

}  // namespace fuselage
