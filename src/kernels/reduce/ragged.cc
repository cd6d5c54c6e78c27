#include "base/error.h"
#include "graph/views.h"
#include "kernels/reduce/reduce.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kRaggedThreads = 64;

class RaggedReduce : public Kernel {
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
    kernel.set_size("COUNT", count);
    kernel.launch("reduce/fold.wgsl", ceil_div(count, kRaggedThreads));
  }

 private:
  Reducer reducer_;
};

}  // namespace

KernelPtr ragged_reduce_kernel(Reducer reducer) { return std::make_shared<RaggedReduce>(reducer); }

}  // namespace fuselage
