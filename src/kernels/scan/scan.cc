#include "kernels/scan/scan.h"

#include "base/error.h"
#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

class LineScan : public Kernel {
 public:
  LineScan(Reducer reducer, int64_t lanes) : reducer_(reducer), lanes_(lanes) {}
  std::string describe() const override {
    return fmt::format("scan {}", static_cast<int>(reducer_));
  }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const Type type = compute_type(kernel.node().dtype);
    const Dim lines = shape[0] * shape[2];
    const Dim& length = shape[1];
    const int64_t lanes = lanes_;
    const bool contiguous = shape[2].is(1);
    const int width = contiguous && length.surely_multiple_of(4) ? 4 : 1;
    const Dim vectors = length / width;
    const auto coords = [&](const Index& p, int lane) {
      return Index{p[0] / shape[2], p[1] * width + lane, p[0] % shape[2]};
    };
    // Its value is the total before the vector.
    const Signature vector{{lines, vectors}, type, 1};
    const auto total_through = [&](const Index& p, int last) {
      Expr total = vector.value(0);
      for (int lane = 0; lane <= last; ++lane)
        total = combine(reducer_, total, cast(type, kernel.read(0, coords(p, lane))));
      return total;
    };

    kernel.function("total_after", vector, type, 1,
                    [&](const Index& p, int) { return total_through(p, width - 1); });
    const Signature pair{{}, type, 2};
    kernel.function("combine", pair, type, 1, [&](const Index&, int) {
      return combine(reducer_, pair.value(0), pair.value(1));
    });
    kernel.function("neutral", {}, type, 1, [&](const Index&, int) {
      return neutral_element(reducer_, kernel.node().dtype);
    });
    kernel.store("store", vector, width, [&](const Index& p, int lane) {
      return Element{flatten(coords(p, lane), shape), total_through(p, lane)};
    });
    kernel.set_type("SCALAR", type);
    kernel.set_type("PAIR", type, 2);
    kernel.set("THREADS", kScanThreads);
    kernel.set("LANES", lanes);
    kernel.set("SHARED", static_cast<int>(lanes > 1));
    kernel.set("LINES", lines);
    kernel.set("CONTIGUOUS", static_cast<int>(contiguous));
    kernel.set("VECTORS", vectors);
    kernel.set("SPAN", ceil_div(vectors, lanes));
    kernel.launch("scan/scan.wgsl", ceil_div(lines, kScanThreads / lanes));
  }

 private:
  Reducer reducer_;
  int64_t lanes_;
};

}  // namespace

KernelPtr scan_kernel(Reducer reducer, int64_t lanes) {
  return std::make_shared<LineScan>(reducer, lanes);
}

}  // namespace fuselage
