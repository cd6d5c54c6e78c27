#include "kernels/conv/few_filters.h"

#include "base/error.h"
#include "kernels/conv/direct.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kFewFiltersThreads = 128;

// Operands: the padded image, and the taps. A step takes some channels of one row of the window.
class FewFilters : public Kernel {
 public:
  FewFilters(Window window, const FilterSharing& sharing)
      : window_(std::move(window)), sharing_(sharing) {}

  std::string describe() const override {
    return fmt::format("few filters, {} pixels, {} lanes of {}, strides {}, dilations {}",
                       sharing_.pixels, sharing_.lanes, sharing_.channels, text_of(window_.strides),
                       text_of(window_.dilations));
  }
  Dim work(const Node& node) const override {
    return ceil_div(product(node.shape), 1024) * product(part(node.operands[1].extents, 1)) +
           work_of_elements(node);
  }
  int64_t code_copies(const Node& /*node*/) const override {
    return (sharing_.pixels + window_.kernel.back().hint()) * sharing_.channels;
  }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const int pixels = sharing_.pixels;
    const int together = sharing_.channels;
    const int sums = static_cast<int>(shape[1].hint()) * pixels;
    const Shape blocks =
        join(join({shape[0]}, part(shape, 2, -1)), {ceil_div(shape.back(), pixels)});
    const Shape steps =
        join(part(window_.kernel, 0, -1), {kernel.operand(1).extents.back() / together});
    const Dim count = product(blocks);

    const Signature step{{count, product(steps)}, Type::F32, sums};
    kernel.function("accumulate", step, Type::F32, sums, [&](const Index& p, int sum) {
      Index output = unflatten(p[0], blocks);
      output.back() = output.back() * pixels + sum % pixels;
      const Index row = unflatten(p[1], steps);
      Expr total = step.value(sum);
      for (int64_t tap = 0; tap < window_.kernel.back().hint() * together; ++tap) {
        const Index offset = join(part(row, 0, -1), {Expr(tap / together)});
        const Expr channel = row.back() * together + tap % together;
        Index source = {output[0]};
        for (size_t axis = 0; axis < offset.size(); ++axis) {
          source.push_back(output[axis + 1] * window_.strides[axis] +
                           offset[axis] * window_.dilations[axis]);
        }
        total = total + kernel.read(0, join(source, {channel})) *
                            kernel.read(1, join(join({Expr(sum / pixels)}, offset), {channel}));
      }
      return total;
    });
    const Signature result{{count, sums / 4}, Type::F32, 4};
    kernel.store("store", result, 4, [&](const Index& p, int lane) {
      Index at = unflatten(p[0], blocks);
      at.back() = at.back() * pixels + p[1] % (pixels / 4) * 4 + lane;
      at.insert(at.begin() + 1, p[1] / (pixels / 4));
      return Element{flatten(at, shape), result.value(lane), at.back() < shape.back()};
    });
    kernel.set_type("SUMS", Type::F32, sums);
    kernel.set("QUADS", sums / 4);
    kernel.set("SEVERAL_QUADS", static_cast<int>(sums > 4));
    kernel.set("THREADS", kFewFiltersThreads);
    kernel.set("LANES", sharing_.lanes);
    kernel.set_size("COUNT", count);
    kernel.set_size("STEPS", product(steps));
    kernel.launch("conv/few_filters.wgsl", ceil_div(count, kFewFiltersThreads / sharing_.lanes));
  }

 private:
  Window window_;
  FilterSharing sharing_;
};

}  // namespace

Value convolve_few_filters(Value image, Value taps, const Window& window,
                           const FilterSharing& sharing, DType dtype) {
  return image.graph().apply(std::make_shared<FewFilters>(window, sharing), dtype,
                             join({image.dim(0), taps.dim(0)}, window.output),
                             {padded_image(image, window, sharing.pixels), Operand(taps)});
}

}  // namespace fuselage
