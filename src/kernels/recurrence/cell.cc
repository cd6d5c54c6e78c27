#include "kernels/recurrence/cell.h"

#include "graph/views.h"

namespace fuselage {
namespace {

constexpr int kMostHeldCellWords = 1024;

// The hidden state is the step before's row of the history, and the cell has one row.
Expr state_before(const KernelWriter& kernel, int part, const Expr& step, const Index& at,
                  const Expr& mask) {
  const Expr first = equal(step, 0);
  const Expr row = part == 0 ? step + 1 : Expr(1);
  return select(first, kernel.read(kInitial, join({part}, at), mask & first),
                kernel.read_result(join({row}, at), mask & !first));
}

Expr read_gate(const KernelWriter& kernel, int operand, const Index& at, int gate,
               const Expr& mask) {
  return kernel.operand(operand).extents.back() > gate
             ? kernel.read(operand, join(at, {gate}), mask)
             : Expr(0.0F);
}

}  // namespace

Expr CellKernel::hidden_before(const KernelWriter& kernel, const Expr& step, const Index& at,
                               const Expr& mask) {
  return state_before(kernel, 0, step, at, mask);
}

void CellKernel::define_weights(KernelWriter& kernel, int chunk_size, const Dim& chunks) {
  const Shape& shape = kernel.node().shape;
  kernel.function("weights", {{shape[1], chunks, shape[3]}}, Type::F32, chunk_size * kGateLanes,
                  [&](const Index& p, int lane) {
                    const Expr source = p[1] * chunk_size + lane / kGateLanes;
                    const bool gated =
                        is_gated(kernel.node()) && lane % kGateLanes == kGateLanes - 1;
                    return read_gate(kernel, gated ? kGatedWeights : kWeights, {p[0], source, p[2]},
                                     gated ? 0 : lane % kGateLanes, source < shape[3]);
                  });
}

void CellKernel::define_advance(KernelWriter& kernel) {
  const Shape& shape = kernel.node().shape;
  const Signature sums{join({shape[0] - 2}, part(shape, 1)), Type::F32, kGateLanes};
  kernel.function("advance", sums, Type::F32, 2, [&](const Index& p, int lane) {
    std::vector<Expr> args;
    for (int at = 0; at < kGateLanes; ++at) args.push_back(read_gate(kernel, kInputs, p, at, true));
    for (int at = 0; at < kGateLanes; ++at) args.push_back(sums.value(at));
    for (const int which : {0, 1})
      args.push_back(state_before(kernel, which, p[0], part(p, 1), true));
    args.push_back(sums.value(kGateLanes - 1));
    if (lane == 1 && is_gated(kernel.node()))
      return kernel.read(kGatedHidden, {p[1], p[3]}, true, args);
    return select(cast(Type::I32, p[0]) < kernel.read(kLengths, {p[2]}),
                  kernel.read(lane == 0 ? kNextHidden : kNextCell, {p[1], p[3]}, true, args),
                  args[2 * kGateLanes + lane]);
  });
  kernel.split_off_fetches(kMostHeldCellWords);
}

void CellKernel::launch(KernelWriter& kernel, std::string_view file) const {
  const Shape& shape = kernel.node().shape;
  const Dim sequence_tiles = ceil_div(shape[2], tiling_.sequences);
  const Dim unit_tiles = ceil_div(shape[3], tiling_.units);
  kernel.set("THREADS", kCellThreads);
  kernel.set("LANES", tiling_.lanes());
  kernel.set("SEQUENCES", tiling_.sequences);
  kernel.set("UNITS", tiling_.units);
  kernel.set("HIDDEN", shape[3]);
  kernel.set("BATCH", shape[2]);
  kernel.set("STEPS", shape[0] - 2);
  kernel.set("SEQUENCE_TILES", sequence_tiles);
  kernel.set("UNIT_TILES", unit_tiles);
  kernel.launch(file, shape[1] * sequence_tiles * unit_tiles);
}

}  // namespace fuselage
