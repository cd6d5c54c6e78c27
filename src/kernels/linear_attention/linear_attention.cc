#include "kernels/linear_attention/linear_attention.h"

#include "base/error.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kStateThreads = 32;

class LinearRecurrence : public Kernel {
 public:
  LinearRecurrence(int64_t queries, bool delta_rule) : queries_(queries), delta_rule_(delta_rule) {}

  std::string describe() const override { return StateAttention(queries_, delta_rule_).describe(); }
  bool takes_epilogue() const override { return false; }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const Dim depth = kernel.operand(kStepKey).extents[2];
    const Dim quads = ceil_div(depth, 4);
    for (const auto& [name, operand] :
         {std::pair("load_query", kStepQuery), {"load_key", kStepKey}, {"load_decay", kDecay}}) {
      kernel.function(name, {{shape[0], kernel.operand(operand).extents[1], quads}}, Type::F32, 4,
                      [&](const Index& p, int lane) {
                        const Expr row = p[2] * 4 + lane;
                        return kernel.read(operand, {p[0], p[1], row}, row < depth);
                      });
    }
    for (const auto& [name, operand] :
         {std::pair("load_value", kStepValue), {"load_rate", kRate}}) {
      kernel.function(name, {kernel.operand(operand).extents}, Type::F32, 1,
                      [&](const Index& p, int) { return kernel.read(operand, p); });
    }
    const Signature state{{shape[0], quads, shape[2]}, Type::F32, 4};
    kernel.function("load_state", {state.extents}, Type::F32, 4, [&](const Index& p, int lane) {
      const Expr row = p[1] * 4 + lane;
      return kernel.read(kState, {p[0], row, p[2]}, row < depth);
    });
    kernel.store("store_state", state, 4, [&](const Index& p, int lane) {
      const Expr row = p[1] * 4 + lane;
      return Element{flatten(Index{p[0], row, p[2]}, shape), state.value(lane), row < depth};
    });
    const Signature result{{shape[0], shape[1] - depth, shape[2]}, Type::F32, 1};
    kernel.store("store_result", result, 1, [&](const Index& p, int) {
      return Element{flatten(Index{p[0], p[1] + depth, p[2]}, shape), result.value(0)};
    });
    kernel.set("THREADS", kStateThreads);
    kernel.set("BATCH", shape[0]);
    kernel.set("TOKENS", kernel.operand(kStepKey).extents[1]);
    kernel.set("QUERIES", queries_);
    kernel.set("QUADS", quads);
    kernel.set("COLUMNS", shape[2]);
    kernel.set("DELTA", static_cast<int>(delta_rule_));
    kernel.launch("linear_attention/recurrence.wgsl", ceil_div(shape[0] * shape[2], kStateThreads));
  }

 private:
  int64_t queries_;
  bool delta_rule_;
};

}  // namespace

KernelPtr linear_attention_kernel(const StateAttention& attention) {
  return std::make_shared<LinearRecurrence>(attention.queries, attention.delta_rule);
}

}  // namespace fuselage
