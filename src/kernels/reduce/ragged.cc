#include "kernels/reduce/ragged.h"

#include "base/error.h"
#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kRaggedThreads = 64;

// Operands: the term, over the output's axes and then the steps; the count.
class RaggedReduce : public Primitive {
 public:
  explicit RaggedReduce(Reducer reducer) : reducer_(reducer) {}
  std::string describe() const override {
    return fmt::format("ragged reduce {}", static_cast<int>(reducer_));
  }

  void generate(KernelWriter& kernel) const override {
    const Dim count = product(kernel.node().shape);
    const Signature step{{count, kernel.operand(0).extents.back()}, Type::F32, 1};
    kernel.function("accumulate", step, Type::F32, 1, [&](const Index& p, int) {
      return combine(reducer_, step.value(0), kernel.read(0, join(kernel.coords_at(p[0]), {p[1]})));
    });
    kernel.function("step_count", {{count}}, Type::U32, 1,
                    [&](const Index& p, int) { return kernel.read(1, kernel.coords_at(p[0])); });
    kernel.function("neutral", {}, Type::F32, 1,
                    [&](const Index&, int) { return neutral_element(reducer_, DType::F32); });
    const Signature result{{count}, Type::F32, 1};
    kernel.store("store", result, 1,
                 [&](const Index& p, int) { return Element{p[0], result.value(0)}; });
    kernel.set("THREADS", kRaggedThreads);
    kernel.set("COUNT", count);
    kernel.launch("reduce/fold.wgsl", ceil_div(count, kRaggedThreads));
  }

 private:
  Reducer reducer_;
};

}  // namespace

Value reduce_ragged(Graph& graph, Reducer reducer, const Shape& shape, const Body& count,
                    int64_t limit, const std::function<Expr(const Index&, const Expr&)>& term) {
  const Operand terms(join(shape, {limit}),
                      [&](const Index& i) { return term(part(i, 0, -1), i.back()); });
  const Operand counts(shape, [&](const Index& i) { return clamp(count(i), 0, limit); });
  return graph.kernel(std::make_shared<RaggedReduce>(reducer), DType::F32, shape, {terms, counts});
}

}  // namespace fuselage
