#include "kernels/sort/sort.h"

#include <algorithm>

#include "base/error.h"
#include "graph/math.h"
#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int64_t kSortThreads = 256;

// A position beyond the row is padding, which sorts last.
void define_key(KernelWriter& kernel) {
  const Shape& keys = kernel.operand(0).extents;
  kernel.function("key", {{keys[0], INT32_MAX}}, Type::U32, 1, [&](const Index& p, int) {
    const Expr inside = p[1] < keys[1];
    return select(inside, kernel.read(0, p, inside), highest_of(DType::U32));
  });
  const Signature result{{product(kernel.node().shape)}, Type::U32, 1};
  kernel.store("store", result, 1,
               [&](const Index& p, int) { return Element{p[0], result.value(0)}; });
  kernel.set("THREADS", kSortThreads);
  kernel.set("RUNS", kernel.node().shape[1]);
  kernel.set("KEPT", kernel.node().shape[2]);
}

class SortTiles : public Kernel {
 public:
  explicit SortTiles(int64_t tile) : tile_(tile) {}
  std::string describe() const override { return fmt::format("sort tiles of {}", tile_); }

  void generate(KernelWriter& kernel) const override {
    const Dim tiles = kernel.node().shape[0] * kernel.node().shape[1];
    const int64_t slots = std::max(tile_, 2 * kSortThreads);
    define_key(kernel);
    kernel.set("TILE", tile_);
    kernel.set("TILES", tiles);
    kernel.set("SLOTS", slots);
    kernel.launch("sort/tiles.wgsl", ceil_div(tiles, slots / tile_));
  }

 private:
  int64_t tile_;
};

class MergeRuns : public Kernel {
 public:
  std::string describe() const override { return "merge runs"; }

  void generate(KernelWriter& kernel) const override {
    const Shape& runs = kernel.operand(1).extents;
    const Dim count = product(kernel.node().shape);
    define_key(kernel);
    kernel.function("run", {{runs[0], runs[1] + 1, runs[2]}}, Type::U32, 1,
                    [&](const Index& p, int) {
                      const Expr exists = p[1] < runs[1];
                      return select(exists, kernel.read(1, p, exists), INT32_MAX - 1);
                    });
    kernel.set("LENGTH", runs[2]);
    kernel.set("COUNT", count);
    kernel.launch("sort/merge.wgsl", ceil_div(count, kSortThreads));
  }
};

}  // namespace

KernelPtr sort_tiles_kernel(int64_t tile) { return std::make_shared<SortTiles>(tile); }
KernelPtr merge_runs_kernel() { return std::make_shared<MergeRuns>(); }

}  // namespace fuselage
