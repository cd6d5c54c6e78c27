#include "kernels/recurrence/turns.h"

#include "base/error.h"
#include "graph/views.h"

namespace fuselage {
namespace {

constexpr int kSourcesInStep = 8;

class RecurInTurns : public CellKernel {
 public:
  using CellKernel::CellKernel;

  std::string describe() const override {
    return fmt::format("recurrence in turns {}x{}", tiling().sequences, tiling().units);
  }
  Dim turns(const Node& node) const override {
    return (node.shape[0] - 2) * (is_gated(node) ? 2 : 1);
  }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const Dim chunks = ceil_div(shape[3], kSourcesInStep);
    kernel.function("sources", {{shape[0] - 2, shape[1], shape[2], chunks}}, Type::F32,
                    kSourcesInStep, [&](const Index& p, int lane) {
                      const Expr source = p[3] * kSourcesInStep + lane;
                      return hidden_before(kernel, p[0], {p[1], p[2], source}, source < shape[3]);
                    });
    kernel.set("GATED", static_cast<int>(is_gated(kernel.node())));
    if (is_gated(kernel.node())) {
      kernel.function("gated_sources", {{shape[1], shape[2], chunks}}, Type::F32, kSourcesInStep,
                      [&](const Index& p, int lane) {
                        const Expr source = p[2] * kSourcesInStep + lane;
                        return kernel.read_result({1, p[0], p[1], source}, source < shape[3]);
                      });
    }
    define_weights(kernel, kSourcesInStep, chunks);
    define_advance(kernel);
    const Signature result{shape, Type::F32, 1};
    kernel.store("store", result, 1,
                 [&](const Index& p, int) { return Element{flatten(p, shape), result.value(0)}; });
    kernel.set("CHUNKS", chunks);
    launch(kernel, "recurrence/turns.wgsl");
  }
};

}  // namespace

KernelPtr recurrence_in_turns(const CellTiling& tiling) {
  return std::make_shared<RecurInTurns>(tiling);
}

}  // namespace fuselage
