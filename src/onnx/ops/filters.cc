// Window functions and filter banks for signal processing.
#include <cmath>
#include <numbers>

#include "onnx/lowering.h"

namespace fuselage::onnx {
namespace {

// a0 - a1 cos(t) + a2 cos(2t), written in sin(t / 2) so that the ends do not cancel.
void add_window(OperatorTable& table, std::string_view name, double a0, double a1, double a2) {
  const auto lower = [=](Lowering& c) {
    const Dim size = c.integer(0);
    const Dim period = c.node.flag("periodic", true) ? size : size - 1;
    return c.graph.map(c.output_type(), {size}, [&](const Index& i) {
      const Expr sine = sin(cast(Type::F32, min(i[0], period - i[0])) * std::numbers::pi / period);
      const Expr s = sine * sine;
      return (s * (8 * a2) + (2 * a1 - 8 * a2)) * s + (a0 - a1 + a2);
    });
  };
  table.add_value(name, lower).opsets(17, 17).reads("periodic?").ignores("output_datatype");
}

Value mel_weight_matrix(Lowering& c) {
  const int64_t bands = c.integer(0).pin();
  const int64_t length = c.integer(1).pin();
  const int64_t rate = c.integer(2).pin();
  require(bands >= 0 && length > 0 && rate > 0 && bands < 65536 && length < kMaxElements,
          "the number of bins, the DFT length or the sample rate is out of range");
  const auto mel = [&](size_t index) { return std::log10(1 + c.reals(index).at(0) / 700); };
  // The bins at which the triangles start, peak and end. Rounding down needs float64.
  std::vector<int32_t> edges;
  for (int64_t k = 0; k < bands + 2; ++k) {
    const double at =
        mel(3) + (mel(4) - mel(3)) * static_cast<double>(k) / static_cast<double>(bands + 2);
    const double bin = std::floor(static_cast<double>(length + 1) * 700 * (std::pow(10, at) - 1) /
                                  static_cast<double>(rate));
    require(bin >= 0 && bin <= static_cast<double>(length), "an edge frequency is out of range");
    edges.push_back(static_cast<int32_t>(bin));
  }
  const auto bytes = std::as_bytes(std::span(edges));
  const Value table = c.graph.constant(DType::I32, {edges.size()}, {bytes.begin(), bytes.end()});
  return c.graph.map(c.output_type(), {length / 2 + 1, bands}, [&](const Index& i) {
    const auto edge = [&](int k) { return cast(Type::F32, table.at({i[1] + k})); };
    const Expr bin = cast(Type::F32, i[0]);
    const Expr foot = select(bin < edge(1), edge(0), edge(2));
    const Expr slope = (bin - foot) / (edge(1) - foot);
    return select(equal(bin, edge(1)), 1, select((bin > edge(0)) & (bin < edge(2)), slope, 0));
  });
}

}  // namespace

void add_filters(OperatorTable& t) {
  add_window(t, "BlackmanWindow", 0.42, 0.5, 0.08);
  add_window(t, "HammingWindow", 25.0 / 46, 21.0 / 46, 0);
  add_window(t, "HannWindow", 0.5, 0.5, 0);
  t.add_value("MelWeightMatrix", mel_weight_matrix)
      .opsets(1, 17)
      .ports(5)
      .ignores("output_datatype");
}

}  // namespace fuselage::onnx
