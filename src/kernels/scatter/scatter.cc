#include "kernels/scatter/scatter.h"

#include "base/error.h"
#include "kernels/map/map.h"

namespace fuselage {
namespace {

// Operands: address, value, mask.
class Scatter : public Primitive {
 public:
  explicit Scatter(Combine combine) : combine_(combine) {}
  std::string describe() const override {
    return fmt::format("scatter {}", static_cast<int>(combine_));
  }
  bool takes_epilogue() const override { return false; }

  void generate(KernelWriter& kernel) const override {
    const Shape& extents = kernel.operand(0).extents;
    const int width = !extents.empty() && extents.back().surely_multiple_of(4) ? 4 : 1;
    const Dim count = product(extents) / width;
    const auto element = [&](const Index& p, int lane) {
      const Index at = unflatten(p[0] * width + lane, extents);
      const Expr mask = kernel.read(2, at);
      return Element{kernel.read(0, at), kernel.read(1, at, mask), mask};
    };
    kernel.store("visit", {{count}}, width, element, combine_);
    launch_each(kernel, count);
  }

 private:
  Combine combine_;
};

}  // namespace

Value scatter(Value base, const Shape& extents, const std::function<Update(const Index&)>& update,
              Combine combine) {
  if (base.empty() || product(extents) == 0) return base;
  require(product(extents) <= kMaxElements, "there are too many updates");
  const Update each = update(coordinates(extents));
  const auto operand = [&](const Expr& body) {
    return Operand(extents, [&](const Index&) { return body; });
  };
  return base.graph().update(
      std::make_shared<Scatter>(combine), base,
      {operand(flatten(each.coords, base.shape())), operand(each.value), operand(each.mask)});
}

}  // namespace fuselage
