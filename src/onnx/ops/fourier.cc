// Fourier transforms.
#include "onnx/lowering.h"
#include "primitives/fft.h"

namespace fuselage::onnx {
namespace {

constexpr float kResidue = 1e-15F;

Dim size_input(const Lowering& c, size_t index, std::string_view name) {
  const Dim size = c.integer(index);
  require(size > 0, "{} must be positive", name);
  return size;
}

void require_signal(Value x) {
  require(x.rank() >= 2 && (x.dim(-1) == 1 || x.dim(-1) == 2),
          "shape {} does not end in 1 for a real signal or 2 for a complex one",
          text_of(x.shape()));
}

Value dft(Lowering& c) {
  require_signal(c.input(0));
  const int rank = c.input(0).rank();
  const int axis =
      normalize_axis(c.has_input(2) ? c.integers(2).at(0).pin()
                                    : c.node.integer("axis", c.node.version < 20 ? 1 : -2),
                     rank);
  require(axis < rank - 1, "the last axis holds the complex parts and cannot be transformed");
  const Value x = move_axis(c.input(0), axis, -2);
  const Shape batch = part(x.shape(), 0, -2);
  const bool inverse = c.node.flag("inverse");
  const bool onesided = c.node.flag("onesided");
  const bool to_real = inverse && onesided;
  const Dim given = x.dim(-2);
  const int64_t n = (c.has_input(1) ? size_input(c, 1, "dft_length")
                     : to_real      ? (given - 1) * 2
                                    : given)
                        .pin();

  const Value rows = c.graph.map(x.dtype(), {product(batch), n, x.dim(-1)}, [&](const Index& i) {
    // The half of a real signal's spectrum that is left out mirrors the other, conjugated.
    const Expr position = to_real ? min(i[1], n - i[1]) : i[1];
    const Expr value = x.at(join(unflatten(i[0], batch), {position, i[2]}), position < given);
    return select((position < i[1]) & (i[2] > 0), -value, value);
  });
  const Value spectrum = fft(rows, inverse);
  const Shape shape = join(batch, {onesided && !inverse ? n / 2 + 1 : n, to_real ? 1 : 2});
  const Value y = c.graph.map(x.dtype(), shape, [&](const Index& i) {
    return spectrum.at(join({flatten(part(i, 0, -2), batch)}, part(i, -2))) / (inverse ? n : 1);
  });
  return move_axis(y, -2, axis);
}

Value stft(Lowering& c) {
  Value x = c.input(0);
  if (x.rank() == 2) x = reshape(x, join(x.shape(), {1}));
  require_signal(x);
  require(x.rank() == 3, "the signal must have rank 3");
  const Dim step = size_input(c, 1, "frame_step");
  const Dim length = c.has_input(3)   ? size_input(c, 3, "frame_length")
                     : c.has_input(2) ? c.input(2).dim(0)
                                      : x.dim(1);
  if (c.has_input(2)) require_shape(c.input(2), {length}, "the window");
  require(length <= x.dim(1), "a frame of {} is longer than the signal", length.hint());
  const Shape frames = {x.dim(0), (x.dim(1) - length) / step + 1};
  const Value rows =
      c.graph.map(DType::F32, {product(frames), length.pin(), x.dim(2)}, [&](const Index& i) {
        const Index frame = unflatten(i[0], frames);
        const Expr sample = x.at({frame[0], frame[1] * step + i[1], i[2]});
        return c.has_input(2) ? sample * c.input(2).at({i[1]}) : sample;
      });
  const Dim bins = c.node.flag("onesided", true) ? length / 2 + 1 : length;
  const Value spectrum = fft(rows, false);
  // Exporters spell a phase as atan(imaginary / real), which is NaN where a bin cancels exactly.
  // The CPU provider's rounding hides that, so such a bin gets a residue far below any rounding.
  return c.graph.map(x.dtype(), join(frames, {bins, 2}), [&](const Index& i) {
    const Expr row = flatten(part(i, 0, 2), frames);
    const Expr value = spectrum.at({row, i[2], i[3]});
    return select(equal(value, 0) & (i[3] < 1), abs(spectrum.at({row, 0, 0})) * kResidue, value);
  });
}

}  // namespace

void add_fourier(OperatorTable& t) {
  t.add_value("DFT", dft).opsets(1, 20).ports(3).reads("axis inverse? onesided?");
  t.add_value("STFT", stft).opsets(1, 17).ports(4).reads("onesided?");
}

}  // namespace fuselage::onnx
