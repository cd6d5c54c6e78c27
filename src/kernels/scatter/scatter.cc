#include "kernels/scatter/scatter.h"

#include "kernels/map/map.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

struct ScatterEach : Kernel {
  explicit ScatterEach(const Scatter& scatter) : scatter(scatter) {}
  std::string describe() const override { return scatter.describe(); }
  bool takes_epilogue() const override { return false; }
  bool is_repeatable() const override { return scatter.distinct_rows; }
  void generate(KernelWriter& kernel) const override {
    launch_each(kernel, write_updates(kernel, "visit"));
  }

  Scatter scatter;
};

}  // namespace

KernelPtr scatter_kernel(const Scatter& scatter) { return std::make_shared<ScatterEach>(scatter); }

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
