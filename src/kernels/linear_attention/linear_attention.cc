#include "kernels/linear_attention/linear_attention.h"

#include "base/error.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kStateThreads = 32;

enum StateOperand : uint8_t { kState, kStepQuery, kStepKey, kDecay, kStepValue, kRate };

class LinearRecurrence : public Primitive {
 public:
  LinearRecurrence(int64_t queries, bool delta_rule) : queries_(queries), delta_rule_(delta_rule) {}

  std::string describe() const override {
    return fmt::format("linear attention, {} queries{}", queries_, delta_rule_ ? ", delta" : "");
  }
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

Value attend_linearly(Graph& graph, const LinearAttention& a) {
  const auto operand = [&](const Dim& rows, const Dim& columns, const MatrixElement& element) {
    return Operand({a.batch, rows, columns},
                   [&](const Index& i) { return element(i[0], i[1], i[2]); });
  };
  return graph.kernel(
      std::make_shared<LinearRecurrence>(a.queries, a.delta_rule), DType::F32,
      {a.batch, a.depth + a.tokens * a.queries, a.value_depth},
      {operand(a.depth, a.value_depth, a.state), operand(a.tokens * a.queries, a.depth, a.query),
       operand(a.tokens, a.depth, a.key), operand(a.tokens, a.depth, a.decay),
       operand(a.tokens, a.value_depth, a.value), operand(a.tokens, 1, a.rate)});
}

}  // namespace fuselage
