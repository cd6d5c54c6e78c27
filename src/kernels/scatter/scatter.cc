#include "kernels/scatter/scatter.h"

#include "kernels/map/map.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kUpdateSpacing = 32;
constexpr int kSpacedUpdates = 4;

// For updates that cannot go as vectors. A thread takes several that lie apart, and its neighbours
// those between, since what one instruction writes to a cache line takes one trip to memory.
Dim write_spaced_updates(KernelWriter& kernel, Combine combine) {
  const Shape& extents = kernel.operand(0).extents;
  const Dim updates = product(extents);
  const Dim count = ceil_div(updates, kUpdateSpacing * kSpacedUpdates) * kUpdateSpacing;
  const auto element = [&](const Index& p, int lane) {
    const Expr update =
        (p[0] / kUpdateSpacing * kSpacedUpdates + lane) * kUpdateSpacing + p[0] % kUpdateSpacing;
    const Index at = unflatten(min(update, updates - 1), extents);
    const Expr mask = kernel.read(2, at);
    return Element{kernel.read(0, at), kernel.read(1, at, mask), mask & (update < updates)};
  };
  kernel.store("visit", {{count}}, kSpacedUpdates, element, combine);
  return count;
}

struct ScatterEach : Kernel {
  ScatterEach(const Scatter& scatter, bool atomic_add) : scatter(scatter), atomic_add(atomic_add) {}
  std::string describe() const override {
    return scatter.describe() + (atomic_add ? ", atomic add" : "");
  }
  std::optional<Hash> settings() const override { return Hash().add(describe()); }
  bool takes_epilogue() const override { return false; }
  bool is_repeatable() const override { return scatter.distinct_rows; }
  void generate(KernelWriter& kernel) const override {
    const bool spaced = atomic_add || kernel.node().base == nullptr;
    const Dim count =
        spaced ? write_spaced_updates(kernel, scatter.combine) : write_updates(kernel, "visit");
    if (atomic_add) kernel.use_atomic_add();
    launch_each(kernel, count);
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
