#include "kernels/recurrence/turns.h"

#include "base/error.h"
#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kSourcesInStep = 8;

class RecurInTurns : public Kernel {
 public:
  explicit RecurInTurns(const TurnTiling& tiling) : tiling_(tiling) {}

  std::string describe() const override {
    return fmt::format("recurrence in turns {}x{}", tiling_.sequences, tiling_.units);
  }
  bool takes_epilogue() const override { return false; }
  Dim turns(const Node& node) const override { return node.shape[0] - 2; }
  Dim work(const Node& node) const override {
    return ceil_div(product(node.shape), 256) * node.shape[3] + work_of_elements(node);
  }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const Dim steps = turns(kernel.node());
    const Dim& hidden = shape[3];
    const Dim chunks = ceil_div(hidden, kSourcesInStep);
    // The hidden state is the step before's row of the history, and the cell has one row.
    const auto state = [&](int part, const Expr& step, const Index& at, const Expr& mask) {
      const Expr first = equal(step, 0);
      const Expr row = part == 0 ? step + 1 : Expr(1);
      return select(first, kernel.read(kInitial, {part, at[0], at[1], at[2]}, mask & first),
                    kernel.read_result({row, at[0], at[1], at[2]}, mask & !first));
    };
    const auto gate = [&](int operand, Index at, int lane, const Expr& mask) {
      at.emplace_back(lane);
      return kernel.operand(operand).extents.back() > lane ? kernel.read(operand, at, mask)
                                                           : Expr(0.0F);
    };

    kernel.function("sources", {{steps, shape[1], shape[2], chunks}}, Type::F32, kSourcesInStep,
                    [&](const Index& p, int lane) {
                      const Expr source = p[3] * kSourcesInStep + lane;
                      return state(0, p[0], {p[1], p[2], source}, source < hidden);
                    });
    kernel.function("weights", {{shape[1], chunks, hidden}}, Type::F32, kSourcesInStep * kGateLanes,
                    [&](const Index& p, int lane) {
                      const Expr source = p[1] * kSourcesInStep + lane / kGateLanes;
                      return gate(kWeights, {p[0], source, p[2]}, lane % kGateLanes,
                                  source < hidden);
                    });
    // A unit's hidden state and its cell.
    const Signature sums{{steps, shape[1], shape[2], hidden}, Type::F32, kGateLanes};
    kernel.function("advance", sums, Type::F32, 2, [&](const Index& p, int lane) {
      std::vector<Expr> args;
      for (int at = 0; at < kGateLanes; ++at)
        args.push_back(gate(kInputs, part(p, 0, 4), at, true));
      for (int at = 0; at < kGateLanes; ++at) args.push_back(sums.value(at));
      for (const int which : {0, 1}) args.push_back(state(which, p[0], {p[1], p[2], p[3]}, true));
      return select(cast(Type::I32, p[0]) < kernel.read(kLengths, {p[2]}),
                    kernel.read(lane == 0 ? kNextHidden : kNextCell, {p[1], p[3]}, true, args),
                    args[2 * kGateLanes + lane]);
    });
    kernel.split_off_fetches(kMostHeldWords);
    const Signature result{shape, Type::F32, 1};
    kernel.store("store", result, 1,
                 [&](const Index& p, int) { return Element{flatten(p, shape), result.value(0)}; });

    const Dim sequence_tiles = ceil_div(shape[2], tiling_.sequences);
    const Dim unit_tiles = ceil_div(hidden, tiling_.units);
    kernel.set("THREADS", kTurnThreads);
    kernel.set("SEQUENCES", tiling_.sequences);
    kernel.set("UNITS", tiling_.units);
    kernel.set("HIDDEN", hidden);
    kernel.set("CHUNKS", chunks);
    kernel.set("BATCH", shape[2]);
    kernel.set("STEPS", steps);
    kernel.set("SEQUENCE_TILES", sequence_tiles);
    kernel.set("UNIT_TILES", unit_tiles);
    kernel.launch("recurrence/turns.wgsl", shape[1] * sequence_tiles * unit_tiles);
  }

 private:
  static constexpr int kMostHeldWords = 1024;

  TurnTiling tiling_;
};

}  // namespace

KernelPtr recurrence_in_turns(const TurnTiling& tiling) {
  return std::make_shared<RecurInTurns>(tiling);
}

}  // namespace fuselage
