#include "kernels/recurrence/relay.h"

#include <algorithm>

#include "base/error.h"
#include "graph/views.h"

namespace fuselage {
namespace {

// A leg is short enough for one workgroup to mend it, and for others to wait until it ends.
constexpr int64_t kMostMendedTiles = 8192;
constexpr int64_t kLongestLeg = 256;

class RecurInRelay : public CellKernel {
 public:
  using CellKernel::CellKernel;

  std::string describe() const override {
    return fmt::format("recurrence in relay {}x{}", tiling().sequences, tiling().units);
  }
  Dim turns(const Node& node) const override {
    return 2 * ceil_div(node.shape[0] - 2, steps_in_leg(node)) + 1;
  }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const RelayLayout layout(tiling(), shape[3].hint());
    // Its first sequence is in the batch; the position counts through the workgroup's sources.
    const Shape awaited = {shape[0] - 1, shape[1], shape[2], layout.words * kCellThreads};
    kernel.function("source_bits", {awaited}, Type::U32, 1, [&](const Index& p, int) {
      const Expr sequence = p[2] + p[3] / layout.sources;
      const Expr unit = p[3] % layout.sources;
      const Expr inside =
          (p[3] < layout.sources * tiling().sequences) & (sequence < shape[2]) & (unit < shape[3]);
      return bitcast(Type::U32, hidden_before(kernel, p[0], {p[1], sequence, unit}, inside));
    });
    kernel.function("stored_bits", {shape}, Type::U32, 1,
                    [&](const Index& p, int) { return bitcast(Type::U32, kernel.read_result(p)); });
    define_weights(kernel, 4, layout.sources / 4);
    define_advance(kernel);
    const Signature result{shape, Type::U32, 1};
    kernel.store("store_bits", result, 1, [&](const Index& p, int) {
      return Element{flatten(p, shape), bitcast(Type::F32, result.value(0))};
    });
    kernel.share_result();
    kernel.set("CHUNKS", layout.chunks);
    kernel.set("SOURCES", layout.sources);
    kernel.set("WORDS", layout.words);
    kernel.set("LEG", steps_in_leg(kernel.node()));
    kernel.set("PATIENCE", kernel.target().patience);
    launch(kernel, "recurrence/relay.wgsl");
  }

 private:
  int64_t steps_in_leg(const Node& node) const {
    return std::min(kLongestLeg, kMostMendedTiles / ceil_div(node.shape[3], tiling().units).hint());
  }
};

}  // namespace

RelayLayout::RelayLayout(const CellTiling& tiling, int64_t hidden)
    : chunks(ceil_div(hidden, 4 * tiling.lanes()).hint()),
      sources(chunks * 4 * tiling.lanes()),
      words(ceil_div(sources * tiling.sequences, kCellThreads).hint()),
      workgroup_bytes(tiling.partial_sum_bytes() + words * kCellThreads * 4 + 16) {}

KernelPtr recurrence_in_relay(const CellTiling& tiling) {
  return std::make_shared<RecurInRelay>(tiling);
}

}  // namespace fuselage
