#include "kernels/scan/scan.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kScanThreads = 256;
constexpr int64_t kMinSpan = 8;
constexpr int64_t kPieceLength = 2048;

// Operand 0 and the output are [outer, length, inner].
class Scan : public Primitive {
 public:
  explicit Scan(Reducer reducer) : reducer_(reducer) {}
  std::string describe() const override {
    return fmt::format("scan {}", static_cast<int>(reducer_));
  }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const Type type = compute_type(kernel.node().dtype);
    const Dim lines = shape[0] * shape[2];
    const Dim& length = shape[1];
    const int64_t lanes = lanes_for(lines, shape, kernel.target());
    const auto coords = [&](const Index& p) {
      return Index{p[0] / shape[2], p[1], p[0] % shape[2]};
    };

    kernel.function("element", {{lines, length}}, type, 1,
                    [&](const Index& p, int) { return kernel.read(0, coords(p)); });
    const Signature pair{{}, type, 2};
    kernel.function("combine", pair, type, 1, [&](const Index&, int) {
      return combine(reducer_, pair.value(0), pair.value(1));
    });
    kernel.function("neutral", {}, type, 1, [&](const Index&, int) {
      return neutral_element(reducer_, kernel.node().dtype);
    });
    const Signature result{{lines, length}, type, 1};
    kernel.store("store", result, 1, [&](const Index& p, int) {
      return Element{flatten(coords(p), shape), result.value(0)};
    });
    kernel.set_type("SCALAR", type);
    kernel.set_type("PAIR", type, 2);
    kernel.set("THREADS", kScanThreads);
    kernel.set("LANES", lanes);
    kernel.set("SHARED", static_cast<int>(lanes > 1));
    kernel.set("LINES", lines);
    kernel.set("LENGTH", length);
    kernel.set("SPAN", ceil_div(length, lanes));
    kernel.launch("scan/scan.wgsl", ceil_div(lines, kScanThreads / lanes));
  }

 private:
  // Sharing a line reads it twice, so lines are shared only where the GPU would otherwise idle.
  static int64_t lanes_for(const Dim& lines, const Shape& shape, const Target& target) {
    const int64_t wanted = int64_t{target.compute_units} * 512 / lines.bucket();
    const int64_t lanes = std::min(wanted, shape[1].bucket() / kMinSpan);
    return static_cast<int64_t>(
        std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(lanes, 1, kScanThreads))));
  }

  Reducer reducer_;
};

Value scan_lines(Reducer reducer, DType dtype, const Shape& shape, const Body& body, Graph& graph) {
  const Dim& length = shape[1];
  if (length <= 2 * kPieceLength) {
    return graph.kernel(std::make_shared<Scan>(reducer), dtype, shape, {Operand(shape, body, 2)});
  }
  // Long lines are scanned in pieces; then each piece takes in the total of those before it.
  const Dim pieces = ceil_div(length, kPieceLength);
  const Expr neutral = neutral_element(reducer, dtype);
  const auto in_piece = [&](const Index& i) {
    const Expr position = i[0] % pieces * kPieceLength + i[1];
    const Expr inside = position < length;
    return select(inside, masked(body({i[0] / pieces, position, i[2]}), inside), neutral);
  };
  const Value partial =
      scan_lines(reducer, dtype, {shape[0] * pieces, kPieceLength, shape[2]}, in_piece, graph);
  const auto previous_total = [&](const Index& i) {
    const Expr follows = i[1] > 0;
    return select(follows, partial.at({i[0] * pieces + i[1] - 1, kPieceLength - 1, i[2]}, follows),
                  neutral);
  };
  const Value carried =
      scan_lines(reducer, dtype, {shape[0], pieces, shape[2]}, previous_total, graph);
  return graph.map(dtype, shape, [&](const Index& i) {
    const Expr piece = i[1] / kPieceLength;
    return combine(reducer, carried.at({i[0], piece, i[2]}),
                   partial.at({i[0] * pieces + piece, i[1] % kPieceLength, i[2]}));
  });
}

}  // namespace

Value scan(Reducer reducer, Value x, int axis) {
  axis = normalize_axis(axis, x.rank());
  if (x.empty()) return x;
  const Shape shape = {product(part(x.shape(), 0, axis)), x.dim(axis),
                       product(part(x.shape(), axis + 1))};
  const Value lines = reshape(x, shape);
  const DType dtype = is_float(x.dtype()) ? DType::F32 : x.dtype();
  const auto element = [&](const Index& i) { return lines.at(i); };
  return reshape(scan_lines(reducer, dtype, shape, element, x.graph()), x.shape());
}

}  // namespace fuselage
