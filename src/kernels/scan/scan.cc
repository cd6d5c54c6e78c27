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
  Reducer reducer_;
  int64_t lanes_;
};

}  // namespace

KernelPtr scan_kernel(Reducer reducer, int64_t lanes) {
  return std::make_shared<LineScan>(reducer, lanes);
}

}  // namespace fuselage
