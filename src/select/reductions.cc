// Selection for reductions, row transforms and scans.
#include <algorithm>

#include "graph/bindings.h"
#include "graph/views.h"
#include "kernels/reduce/reduce.h"
#include "kernels/rows/rows.h"
#include "kernels/scan/scan.h"
#include "select/selector.h"

namespace fuselage {
namespace {

constexpr int64_t kMaxUnrolled = 27;
constexpr int64_t kPieceLength = 2048;
constexpr int64_t kMaxRowThreads = 256;
constexpr int64_t kMaxCachedChunks = 8;
constexpr int64_t kMinScanSpan = 8;
constexpr int64_t kLongRow = 32768;  // one workgroup takes as long for it as five dispatches

// How many threads each of `count` items would need to fill the GPU.
Dim threads_to_fill(const Dim& count, const Target& target) {
  return target.compute_units * 512 / count;
}

// Enough to fill the GPU, and along the window enough to read whole cache lines.
ReduceLanes choose_lanes(const Dim& outputs, const Shape& window, Selector& s) {
  const auto lanes = [&](const Dim& count, bool along) {
    const int64_t limit = along ? kReduceThreads : kReduceThreads / 4;
    const Dim most = least(ceil_div(product(window), reduce_step(window, along)), limit);
    const Dim wanted = greatest(threads_to_fill(count, s.target), along ? 16 : 1);
    return s.power_of_two(along ? "reduction.lanes_along" : "reduction.lanes_across", limit,
                          power_below(least(wanted, most)));
  };
  const ReduceLanes scalar{lanes(outputs, true), 1, lanes(outputs, false)};
  if (!outputs.surely_multiple_of(4)) return scalar;
  return {scalar.along_window, lanes(outputs / 4, false), scalar.across_elements};
}

Value reduce_whole(Value node, Selector& s) {
  if (as<Reduction>(*node.node()) == nullptr) return node;
  const Reducer reducer = as<Reduction>(*node.node())->reducer;
  const Shape window = part(node->operands[0].extents, node.rank());
  const Dim length = product(window);
  // With few outputs, fetching long code takes longer than sharing out the window.
  const bool unrolled =
      length.is_constant() && length <= kMaxUnrolled &&
      s.flag("reduction.unrolled", length <= 4 || node.size().typical() > kReduceThreads * 4);
  return s.use(
      node, reduce_kernel(reducer, unrolled ? std::nullopt
                                            : std::optional(choose_lanes(node.size(), window, s))));
}

Value reduce_in_pieces(Value node, const Shape& window, Selector& s) {
  const Reducer reducer = as<Reduction>(*node.node())->reducer;
  const Dim length = product(window);
  const DType wide = is_float(node.dtype()) ? DType::F32 : node.dtype();
  const Dim pieces = ceil_div(length, kPieceLength);
  const Value each = reduce(
      node.graph(), reducer, wide, join({pieces}, node.shape()), {kPieceLength},
      [&](const Index& i, const Index& r) {
        const Expr position = i[0] * kPieceLength + r[0];
        const Expr inside = position < length;
        return select(inside,
                      node->operands[0].at(join(part(i, 1), unflatten(position, window)), inside),
                      neutral_element(reducer, wide));
      });
  const Value partial = s.scratch(each);
  const Value total =
      reduce(node.graph(), reducer, node.dtype(), node.shape(), {pieces},
             [&](const Index& i, const Index& r) { return partial.at(join(r, i)); });
  return pieces.is_constant() ? total : reduce_whole(total, s);
}

Value rows_by_reductions(Value node, Selector& s) {
  const std::vector<Reducer>& reducers = as<RowTransform>(*node.node())->reducers;
  const Value x = s.graph.map(DType::F32, node->operands[0]);
  std::vector<Value> statistics;
  const auto formula = [&](const Index& at) {
    std::vector<Expr> args = {x.at(at)};
    for (const Value statistic : statistics) args.push_back(statistic.at({at[0]}));
    return substitute(node->operands[statistics.size() + 1].body, {}, args);
  };
  for (const Reducer reducer : reducers) {
    statistics.push_back(
        reduce(s.graph, reducer, DType::F32, {node.dim(0)}, {node.dim(1)},
               [&](const Index& i, const Index& r) { return formula(join(i, r)); }));
  }
  return s.graph.map(node.dtype(), node.shape(), formula);
}

// Sharing a line reads it twice, so lines are shared only where the GPU would otherwise idle, or
// where that makes neighbouring threads read neighbouring memory.
Value scan_whole(Value node, Selector& s) {
  const Dim lines = node.dim(0) * node.dim(2);
  const Dim most =
      node.dim(1).is_constant() ? least(node.dim(1) / kMinScanSpan, kScanThreads) : kScanThreads;
  const bool contiguous = node.dim(2).is(1) && node.dim(1).is_constant();
  const Dim preferred = power_below(
      contiguous ? greatest(most, 1) : least(threads_to_fill(lines.typical(), s.target), most));
  return s.use(node, scan_kernel(as<Scan>(*node.node())->reducer,
                                 s.power_of_two("scan.lanes", kScanThreads, preferred).hint()));
}

// Each piece of a long line takes in the total of those before it.
Value scan_in_pieces(Value node, Selector& s) {
  const Reducer reducer = as<Scan>(*node.node())->reducer;
  Graph& graph = node.graph();
  const Shape shape = node.shape();
  const Dim pieces = ceil_div(shape[1], kPieceLength);
  const Expr neutral = neutral_element(reducer, node.dtype());
  const auto scan_of = [&](const Shape& lines, const Body& body) {
    const Value scan = graph.apply(node->primitive, node.dtype(), lines, {Operand(lines, body, 2)});
    return s.scratch(pieces.is_constant() ? scan : scan_whole(scan, s));
  };
  const Value partial = scan_of({shape[0] * pieces, kPieceLength, shape[2]}, [&](const Index& i) {
    const Expr position = i[0] % pieces * kPieceLength + i[1];
    const Expr inside = position < shape[1];
    return select(inside, node->operands[0].at({i[0] / pieces, position, i[2]}, inside), neutral);
  });
  const Value carried = scan_of({shape[0], pieces, shape[2]}, [&](const Index& i) {
    const Expr follows = i[1] > 0;
    return select(follows, partial.at({i[0] * pieces + i[1] - 1, kPieceLength - 1, i[2]}, follows),
                  neutral);
  });
  return graph.map(node.dtype(), shape, [&](const Index& i) {
    const Expr piece = i[1] / kPieceLength;
    return combine(reducer, carried.at({i[0], piece, i[2]}),
                   partial.at({i[0] * pieces + piece, i[1] % kPieceLength, i[2]}));
  });
}

}  // namespace

Value select_reduction(Value node, Selector& s) {
  // One of several passes, whose results in between may take more room than what they stand for.
  if (node->unfused != nullptr &&
      std::ranges::any_of(loads_of(*node.node()),
                          [&](const Expr& load) { return page_count(*load->node, s.target) > 1; }))
    return Value(node->unfused);
  const Shape window = part(node->operands[0].extents, node.rank());
  const Dim is_long = at_least(product(window), 4 * kPieceLength);
  // A few long reductions would leave the GPU idle.
  const Dim cut = is_long.is(0)
                      ? 0
                      : s.when("reduction.pieces",
                               is_long * at_least(s.target.compute_units * 16, node.size()));
  return s.either(node, {{1 - cut, [&] { return reduce_whole(node, s); }},
                         {cut, [&] { return reduce_in_pieces(node, window, s); }}});
}

Value select_rows(Value node, Selector& s) {
  // A workgroup for each of a few rows would leave the GPU idle.
  const bool may_be_few = !node.dim(0).is_constant() || node.dim(0) < s.target.compute_units;
  if (node.dim(1).typical() >= kLongRow && page_count(*node.node(), s.target) == 1 &&
      s.flag("rows.reductions", may_be_few))
    return rows_by_reductions(node, s);
  const Dim chunks = node.dim(1) / row_chunk(node.dim(1));
  // For rows of at most `longest` chunks.
  const auto with = [&](int64_t longest, int64_t per_lane) {
    return [&, longest, per_lane] {
      const Dim wanted = power_below(least(2 * ceil_div(longest, per_lane) - 1, kMaxRowThreads));
      const int64_t lanes = s.power_of_two("rows.lanes", kMaxRowThreads, wanted).hint();
      const int64_t cached = ceil_div(longest, lanes).hint();
      return s.use(node, rows_kernel(*as<RowTransform>(*node.node()),
                                     {lanes, cached <= kMaxCachedChunks ? cached : 0}));
    };
  };
  if (!chunks.is_constant()) {
    constexpr int64_t kShort = 32 * kMaxCachedChunks;
    constexpr int64_t kLong = kMaxRowThreads * kMaxCachedChunks;
    const Dim is_short = at_least(kShort, chunks);
    const Dim fits = at_least(kLong, chunks);
    return s.either(node, {{is_short, with(kShort, kMaxCachedChunks)},
                           {fits - is_short, with(kLong, kMaxCachedChunks)},
                           {1 - fits, with(kMaxElements, 1)}});
  }
  // Few rows get many lanes each, for latency; many rows get few, for less merging.
  const Dim many =
      chunks > 2 * kMaxRowThreads ? 0 : at_least(node.dim(0), s.target.compute_units * 8 + 1);
  return s.either(node, {{1 - many, with(chunks.hint(), 1)}, {many, with(chunks.hint(), 4)}});
}

Value select_scan(Value node, Selector& s) {
  const Dim is_long = at_least(node.dim(1), 2 * kPieceLength + 1);
  const Dim cut = is_long.is(0) ? 0 : s.when("scan.pieces", is_long);
  return s.either(node, {{1 - cut, [&] { return scan_whole(node, s); }},
                         {cut, [&] { return scan_in_pieces(node, s); }}});
}

}  // namespace fuselage
