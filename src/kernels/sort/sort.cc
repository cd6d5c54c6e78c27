#include "kernels/sort/sort.h"

#include <algorithm>

#include "base/error.h"
#include "graph/math.h"
#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int64_t kSortThreads = 256;
constexpr int64_t kMergeThreads = 128;
constexpr int64_t kMergedByEach = kMergeBlock / kMergeThreads;
constexpr int64_t kMergeProbes = 16;

Dim elements_in_runs(const Shape& runs) { return product(part(runs, 0, 3)); }

// `store` takes a key and its position.
void define_store(KernelWriter& kernel) {
  const Shape& shape = kernel.node().shape;
  const int width = shape.size() > 3 ? 2 : 1;
  const Signature result{{elements_in_runs(shape)}, Type::U32, 2};
  kernel.store("store", result, width, [&](const Index& p, int lane) {
    return Element{p[0] * width + lane, result.value(2 - width + lane)};
  });
  kernel.set("RUNS", shape[1]);
  kernel.set("KEPT", shape[2]);
}

// A position beyond the row is padding, which sorts last.
void define_key(KernelWriter& kernel) {
  const Shape& keys = kernel.operand(0).extents;
  kernel.function("key", {{keys[0], INT32_MAX}}, Type::U32, 1, [&](const Index& p, int) {
    const Expr inside = p[1] < keys[1];
    return select(inside, kernel.read(0, p, inside), highest_of(DType::U32));
  });
}

class SortTiles : public Kernel {
 public:
  SortTiles(int64_t tile, bool merges) : tile_(tile), merges_(merges) {}
  std::string describe() const override {
    return fmt::format("sort tiles of {}{}", tile_, merges_ ? " by merging" : "");
  }
  int64_t code_copies(const Node& /*node*/) const override { return merges_ ? kMergedByEach : 4; }

  void generate(KernelWriter& kernel) const override {
    const Dim tiles = kernel.node().shape[0] * kernel.node().shape[1];
    define_key(kernel);
    define_store(kernel);
    kernel.set("TILE", tile_);
    kernel.set("TILES", tiles);
    if (merges_) {
      kernel.set("THREADS", kMergeThreads);
      kernel.set("EACH", kMergedByEach);
      kernel.set("EVEN_PAIRS", kMergedByEach / 2);
      kernel.set("ODD_PAIRS", kMergedByEach / 2 - 1);
      return kernel.launch("sort/merge_tiles.wgsl", ceil_div(tiles, kMergeBlock / tile_));
    }
    const int64_t slots = std::max(tile_, 2 * kSortThreads);
    kernel.set("THREADS", kSortThreads);
    kernel.set("SLOTS", slots);
    kernel.launch("sort/tiles.wgsl", ceil_div(tiles, slots / tile_));
  }

 private:
  int64_t tile_;
  bool merges_;
};

class MergeRuns : public Kernel {
 public:
  std::string describe() const override { return "merge runs"; }

  void generate(KernelWriter& kernel) const override {
    const Shape& runs = kernel.operand(1).extents;
    const Dim count = product(kernel.node().shape);
    define_key(kernel);
    define_store(kernel);
    kernel.function("run", {{runs[0], runs[1] + 1, runs[2]}}, Type::U32, 1,
                    [&](const Index& p, int) {
                      const Expr exists = p[1] < runs[1];
                      return select(exists, kernel.read(1, p, exists), INT32_MAX - 1);
                    });
    kernel.set("THREADS", kSortThreads);
    kernel.set("LENGTH", runs[2]);
    kernel.set("COUNT", count);
    kernel.launch("sort/merge.wgsl", ceil_div(count, kSortThreads));
  }
};

class MergeBlocks : public Kernel {
 public:
  std::string describe() const override { return "merge blocks"; }

  void generate(KernelWriter& kernel) const override {
    const Shape& runs = kernel.operand(0).extents;
    const Shape& merged = kernel.node().shape;
    const Dim blocks = ceil_div(merged[2], kMergeBlock);
    // The last run may lack a partner, which is then made of elements that sort last.
    kernel.function(
        "keyed", {{runs[0], merged[1] * 2, runs[2]}}, Type::U32, 2, [&](const Index& p, int lane) {
          const Expr exists = p[1] < runs[1];
          return select(exists, kernel.read(0, join(p, {lane}), exists), highest_of(DType::U32));
        });
    define_store(kernel);
    // As sizes of run time, they let all the merges of a sort share a pipeline.
    kernel.set_size("RUNS", merged[1]);
    kernel.set_size("KEPT", merged[2]);
    kernel.set_size("LENGTH", runs[2]);
    kernel.set_size("BLOCKS", blocks);
    kernel.set("THREADS", kMergeThreads);
    kernel.set("PROBES", kMergeProbes);
    kernel.set("EACH", kMergedByEach);
    kernel.launch("sort/merge_blocks.wgsl", merged[0] * merged[1] * blocks);
  }
};

}  // namespace

KernelPtr sort_tiles_kernel(int64_t tile, bool merges) {
  return std::make_shared<SortTiles>(tile, merges);
}
KernelPtr merge_runs_kernel() { return std::make_shared<MergeRuns>(); }
KernelPtr merge_blocks_kernel() { return std::make_shared<MergeBlocks>(); }

}  // namespace fuselage
