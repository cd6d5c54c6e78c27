#include "kernels/recurrence/recurrence.h"

#include <algorithm>
#include <bit>

#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int64_t kMaxCellThreads = 256;
constexpr int64_t kMaxUnrolledWeights = 16;

// How the hidden units are spread over a workgroup.
struct Spread {
  explicit Spread(int64_t hidden)
      : threads(std::min<int64_t>(std::bit_ceil(static_cast<uint64_t>(hidden)), kMaxCellThreads)),
        units((hidden + threads - 1) / threads),
        unroll(std::min(hidden, kMaxUnrolledWeights)),
        blocks((hidden + unroll - 1) / unroll) {}

  int64_t threads;
  int64_t units;  // for each thread
  int64_t unroll;
  int64_t blocks;
};

class Recur : public Kernel {
 public:
  std::string describe() const override { return "recurrence"; }
  bool takes_epilogue() const override { return false; }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const Dim steps = shape[0] - 2;
    const Dim& hidden = shape[3];
    const Spread spread(hidden.hint());
    const bool gated = is_gated(kernel.node());
    const auto gates = [&](const char* name, int operand, const Shape& extents) {
      const Dim count = kernel.operand(operand).extents.back();
      kernel.function(name, {extents}, Type::F32, kGateLanes, [&](const Index& p, int lane) {
        const Expr inside = operand == kInputs ? Expr(true) : p[1] < hidden;
        return count > lane ? kernel.read(operand, join(p, {lane}), inside) : Expr(0.0F);
      });
    };
    const auto formula = [&](const char* name, int operand) {
      const Signature signature{{shape[1], hidden}, Type::F32, 3 * kGateLanes};
      std::vector<Expr> args;
      for (int lane = 0; lane < signature.width; ++lane) args.push_back(signature.value(lane));
      kernel.function(name, signature, Type::F32, 1,
                      [&](const Index& p, int) { return kernel.read(operand, p, true, args); });
    };
    const Shape matrix = {shape[1], spread.blocks * spread.unroll, hidden};
    gates("inputs_at", kInputs, {steps, shape[1], shape[2], hidden});
    gates("weights0", kWeights, matrix);
    formula("next_hidden", kNextHidden);
    formula("next_cell", kNextCell);
    if (gated) {
      gates("weights1", kGatedWeights, matrix);
      formula("gated_hidden", kGatedHidden);
    }
    kernel.function("initial", {kernel.operand(kInitial).extents}, Type::F32, 1,
                    [&](const Index& p, int) { return kernel.read(kInitial, p); });
    kernel.function("length_of", {{shape[2]}}, Type::I32, 1,
                    [&](const Index& p, int) { return kernel.read(kLengths, p); });
    const Signature result{shape, Type::F32, 1};
    kernel.store("store", result, 1,
                 [&](const Index& p, int) { return Element{flatten(p, shape), result.value(0)}; });
    kernel.set("GATED", static_cast<int>(gated));
    kernel.set("PRODUCTS", gated ? 2 : 1);
    kernel.set("THREADS", spread.threads);
    kernel.set("UNITS", spread.units);
    kernel.set("UNROLL", spread.unroll);
    kernel.set("BLOCKS", spread.blocks);
    kernel.set("HIDDEN", hidden);
    kernel.set("BATCH", shape[2]);
    kernel.set("STEPS", steps);
    kernel.launch("recurrence/recurrence.wgsl", shape[1] * shape[2]);
  }
};

}  // namespace

KernelPtr recurrence_kernel() { return std::make_shared<Recur>(); }

int64_t iterations_per_step(const Node& layer) {
  const Spread spread(layer.shape[3].hint());
  const int64_t products = is_gated(layer) ? 2 : 1;
  return spread.units * (products * (spread.blocks + 2) + 4);
}

}  // namespace fuselage
