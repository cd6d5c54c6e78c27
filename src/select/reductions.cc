// Selection for reductions, row transforms and scans.
#include <algorithm>
#include <bit>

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

int64_t floor_to_power(int64_t n) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(n)));
}

// How many threads each of `count` items would need to fill the GPU.
int64_t threads_to_fill(const Dim& count, const Target& target) {
  return int64_t{target.compute_units} * 512 / count.bucket();
}

Value reduce_in_pieces(Value node, Reducer reducer, const Shape& window) {
  const Dim length = product(window);
  const DType wide = is_float(node.dtype()) ? DType::F32 : node.dtype();
  const Dim pieces = ceil_div(length, kPieceLength);
  const Value partial = reduce(
      node.graph(), reducer, wide, join({pieces}, node.shape()), {kPieceLength},
      [&](const Index& i, const Index& r) {
        const Expr position = i[0] * kPieceLength + r[0];
        const Expr inside = position < length;
        return select(inside,
                      node->operands[0].at(join(part(i, 1), unflatten(position, window)), inside),
                      neutral_element(reducer, wide));
      });
  return reduce(node.graph(), reducer, node.dtype(), node.shape(), {pieces},
                [&](const Index& i, const Index& r) { return partial.at(join(r, i)); });
}

// Enough to fill the GPU, and along the window enough to read whole cache lines.
ReduceLanes choose_lanes(const Dim& outputs, const Shape& window, Selector& s) {
  const auto lanes = [&](const Dim& count, bool along) {
    const int64_t limit = along ? kReduceThreads : kReduceThreads / 4;
    const int64_t most =
        std::min(ceil_div(product(window), reduce_step(window, along)).bucket(), limit);
    const int64_t wanted = std::max<int64_t>(threads_to_fill(count, s.target), along ? 16 : 1);
    return s.power_of_two(along ? "reduction.lanes_along" : "reduction.lanes_across", limit,
                          floor_to_power(std::min(wanted, most)));
  };
  const ReduceLanes scalar{lanes(outputs, true), 1, lanes(outputs, false)};
  if (!outputs.surely_multiple_of(4)) return scalar;
  return {scalar.along_window, lanes(outputs / 4, false), scalar.across_elements};
}

// Each piece of a long line takes in the total of those before it.
Value scan_in_pieces(Value node, Reducer reducer) {
  Graph& graph = node.graph();
  const Shape shape = node.shape();
  const Dim pieces = ceil_div(shape[1], kPieceLength);
  const Expr neutral = neutral_element(reducer, node.dtype());
  const auto scan_of = [&](const Shape& lines, const Body& body) {
    return graph.apply(node->primitive, node.dtype(), lines, {Operand(lines, body, 2)});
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
  const Reducer reducer = as<Reduction>(*node.node())->reducer;
  const Shape window = part(node->operands[0].extents, node.rank());
  const Dim length = product(window);
  // A few long reductions would leave the GPU idle.
  if (length >= 4 * kPieceLength &&
      s.flag("reduction.pieces", node.size() <= s.target.compute_units * 16))
    return reduce_in_pieces(node, reducer, window);
  // With few outputs, fetching long code takes longer than sharing out the window.
  if (length.is_constant() && length <= kMaxUnrolled &&
      s.flag("reduction.unrolled", length <= 4 || node.size().bucket() > kReduceThreads * 4)) {
    return s.use(node, reduce_kernel(reducer, std::nullopt));
  }
  return s.use(node, reduce_kernel(reducer, choose_lanes(node.size(), window, s)));
}

Value select_rows(Value node, Selector& s) {
  const Dim chunks = node.dim(1) / row_chunk(node.dim(1));
  // Few rows get many lanes each, for latency; many rows get few, for less merging.
  const int64_t per_lane = node.dim(0) > s.target.compute_units * 8 ? 4 : 1;
  const auto wanted =
      std::bit_ceil(static_cast<uint64_t>((chunks.bucket() + per_lane - 1) / per_lane));
  const int64_t lanes = s.power_of_two("rows.lanes", kMaxRowThreads,
                                       std::min(static_cast<int64_t>(wanted), kMaxRowThreads));
  const int64_t cached = chunks.is_constant() ? ceil_div(chunks, lanes).hint() : kMaxCachedChunks;
  const bool fits = cached <= kMaxCachedChunks && chunks <= cached * lanes;
  return s.use(node, rows_kernel(*as<RowTransform>(*node.node()), {lanes, fits ? cached : 0}));
}

Value select_scan(Value node, Selector& s) {
  const Reducer reducer = as<Scan>(*node.node())->reducer;
  if (node.dim(1) > 2 * kPieceLength && s.flag("scan.pieces", true))
    return scan_in_pieces(node, reducer);
  // Sharing a line reads it twice, so lines are shared only where the GPU would otherwise idle.
  const int64_t lanes = std::min(threads_to_fill(node.dim(0) * node.dim(2), s.target),
                                 node.dim(1).bucket() / kMinScanSpan);
  const int64_t preferred = floor_to_power(std::clamp<int64_t>(lanes, 1, kScanThreads));
  return s.use(node, scan_kernel(reducer, s.power_of_two("scan.lanes", kScanThreads, preferred)));
}

}  // namespace fuselage
