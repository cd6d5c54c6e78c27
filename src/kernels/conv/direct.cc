#include "kernels/conv/direct.h"

#include "base/error.h"
#include "graph/math.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kDirectThreads = 128;

// Operands: the padded image, and the taps. A step takes one row of the window.
class DirectConvolution : public Kernel {
 public:
  DirectConvolution(const Window& window, int pixels) : window_(window), pixels_(pixels) {}

  std::string describe() const override {
    return fmt::format("direct convolution, {} pixels, strides {}, dilations {}", pixels_,
                       text_of(window_.strides), text_of(window_.dilations));
  }

  int64_t code_copies(const Node& /*node*/) const override {
    return (pixels_ + window_.kernel.back().hint()) * kDirectWidth;
  }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const Shape& taps = kernel.operand(1).extents;
    const size_t last = window_.kernel.size() - 1;
    const int64_t channels = taps[last + 1].hint();
    const int64_t together = channels_in_step(channels);
    const Dim filters = shape.back() / (kernel.operand(0).extents.back() / channels);
    const Shape blocks =
        join(part(shape, 0, -2), {ceil_div(shape[last + 1], pixels_), shape.back() / kDirectWidth});
    const Shape steps = join(part(window_.kernel, 0, -1), {channels / together});
    const Dim count = product(blocks);
    const int lanes = pixels_ * kDirectWidth;
    const auto output_of = [&](const Expr& item, int lane) {
      Index at = unflatten(item, blocks);
      at[last + 1] = at[last + 1] * pixels_ + lane / kDirectWidth;
      at.back() = at.back() * kDirectWidth + lane % kDirectWidth;
      return at;
    };

    const Signature step{{count, product(steps)}, Type::F32, lanes};
    kernel.function("accumulate", step, Type::F32, lanes, [&](const Index& p, int lane) {
      const Index output = output_of(p[0], lane);
      const Index row = unflatten(p[1], steps);
      Expr total = step.value(lane);
      for (int64_t tap = 0; tap < window_.kernel[last].hint() * together; ++tap) {
        const Index offset = join(part(row, 0, -1), {Expr(tap / together)});
        const Expr channel = row.back() * together + tap % together;
        Index source = {output[0]};
        for (size_t axis = 0; axis <= last; ++axis) {
          source.push_back(output[axis + 1] * window_.strides[axis] +
                           offset[axis] * window_.dilations[axis]);
        }
        source.push_back(output.back() / filters * channels + channel);
        total =
            total + kernel.read(0, source) * kernel.read(1, join(offset, {channel, output.back()}));
      }
      return total;
    });
    kernel.function("step_count", {{count}}, Type::U32, 1,
                    [&](const Index&, int) { return Expr(product(steps)); });
    kernel.function("neutral", {}, Type::F32, lanes, [](const Index&, int) { return 0.0F; });
    const Signature result{{count}, Type::F32, lanes};
    kernel.store("store", result, lanes, [&](const Index& p, int lane) {
      const Index at = output_of(p[0], lane);
      return Element{flatten(at, shape), result.value(lane), at[last + 1] < shape[last + 1]};
    });
    if (!count.is_constant()) kernel.divides_seldom();
    kernel.set("THREADS", kDirectThreads);
    kernel.set_size("COUNT", count);
    kernel.launch("reduce/fold.wgsl", ceil_div(count, kDirectThreads));
  }

 private:
  Window window_;
  int pixels_;
};

}  // namespace

Operand padded_image(Value image, const Window& window, int pixels) {
  Shape padded = window.output;
  padded.back() = ceil_div(padded.back(), pixels) * pixels;
  for (size_t axis = 0; axis < padded.size(); ++axis) {
    padded[axis] = (padded[axis] - 1) * window.strides[axis] +
                   (window.kernel[axis] - 1) * window.dilations[axis] + 1;
  }
  const auto pixel = [&](Index i) {
    Expr inside = true;
    for (size_t axis = 0; axis < padded.size(); ++axis) {
      i[axis + 1] = i[axis + 1] - window.pads_before[axis];
      inside = inside & in_range(i[axis + 1], window.input[axis]);
    }
    return cast(Type::F32, image.at(i, inside));
  };
  return {join(join({image.dim(0)}, padded), {image.dim(-1)}), pixel,
          1 + product(window.kernel).hint() / pixels};
}

Value convolve_directly(Value image, Value taps, const Window& window, int pixels, DType dtype) {
  const Shape shape = join(join({image.dim(0)}, window.output), {taps.dim(-1)});
  const auto tap = [&](const Index& i) { return cast(Type::F32, taps.at(i)); };
  return image.graph().apply(
      std::make_shared<DirectConvolution>(window, pixels), dtype, shape,
      {padded_image(image, window, pixels),
       Operand(taps.shape(), tap, 2 + product(part(shape, 0, -1)).typical() / pixels)});
}

}  // namespace fuselage
