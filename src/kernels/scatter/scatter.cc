#include "kernels/scatter/scatter.h"

#include "kernels/map/map.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

// A thread takes several sums, this far apart. Its neighbours take those between, because what one
// instruction adds to a cache line takes one trip to memory.
constexpr int kSumSpacing = 32;
constexpr int kSumsPerThread = 4;

struct ScatterEach : Kernel {
  ScatterEach(const Scatter& scatter, bool atomic_add) : scatter(scatter), atomic_add(atomic_add) {}
  std::string describe() const override {
    return scatter.describe() + (atomic_add ? ", atomic add" : "");
  }
  bool takes_epilogue() const override { return false; }
  bool is_repeatable() const override { return scatter.distinct_rows; }
  void generate(KernelWriter& kernel) const override {
    launch_each(kernel, atomic_add ? write_sums(kernel) : write_updates(kernel, "visit"));
  }

  static Dim write_sums(KernelWriter& kernel) {
    const Shape& extents = kernel.operand(0).extents;
    const Dim count = ceil_div(product(extents), kSumSpacing * kSumsPerThread) * kSumSpacing;
    const auto element = [&](const Index& p, int lane) {
      const Expr update =
          (p[0] / kSumSpacing * kSumsPerThread + lane) * kSumSpacing + p[0] % kSumSpacing;
      const Index at = unflatten(min(update, product(extents) - 1), extents);
      const Expr mask = kernel.read(2, at);
      return Element{kernel.read(0, at), kernel.read(1, at, mask),
                     mask & (update < product(extents))};
    };
    kernel.store("visit", {{count}}, kSumsPerThread, element, Combine::Add);
    kernel.use_atomic_add();
    return count;
  }

  Scatter scatter;
  bool atomic_add;
};

}  // namespace

KernelPtr scatter_kernel(const Scatter& scatter, bool atomic_add) {
  return std::make_shared<ScatterEach>(scatter, atomic_add);
}

Dim write_updates(KernelWriter& kernel, std::string name) {
  const Scatter& scatter = as<ScatterEach>(kernel.node())->scatter;
  const Shape& extents = kernel.operand(0).extents;
  int width = !extents.empty() && extents.back().surely_multiple_of(4) ? 4 : 1;
  if (scatter.distinct_rows) width = kRowVector;
  Dim count = product(extents) / width;
  const auto element = [&](const Index& p, int lane) {
    const Index at = unflatten(p[0] * width + lane, extents);
    const Expr mask = kernel.read(2, at);
    return Element{kernel.read(0, at), kernel.read(1, at, mask), mask};
  };
  kernel.store(std::move(name), {{count}}, width, element, scatter.combine);
  return count;
}

}  // namespace fuselage
