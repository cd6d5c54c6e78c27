#include "kernels/map/blocks.h"

#include "base/error.h"
#include "kernels/map/map.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

class BlockMap : public Kernel {
 public:
  explicit BlockMap(MapBlocks blocks) : blocks_(std::move(blocks)) {}
  std::string describe() const override {
    return fmt::format("map in blocks of {}x{}", blocks_.rows, blocks_.columns);
  }
  std::optional<Hash> settings() const override {
    return hash_of(describe(), blocks_.row_length.hash(), blocks_.abreast);
  }
  bool takes_epilogue() const override { return false; }

  void generate(KernelWriter& kernel) const override {
    const Dim height = product(kernel.node().shape) / blocks_.row_length;
    const Dim vectors = blocks_.row_length / blocks_.columns;
    const Shape threads = {ceil_div(vectors, blocks_.abreast), ceil_div(height, blocks_.rows),
                           blocks_.abreast};
    const Dim count = product(threads);
    kernel.store("visit", {{count}}, blocks_.rows * blocks_.columns, [&](const Index& p, int lane) {
      const Index thread = unflatten(p[0], threads);
      const Expr row = thread[1] * blocks_.rows + lane / blocks_.columns;
      const Expr vector = thread[0] * blocks_.abreast + thread[2];
      // Clamped, so that no read needs a mask.
      const Expr address = min(row, height - 1) * blocks_.row_length +
                           min(vector, vectors - 1) * blocks_.columns + lane % blocks_.columns;
      return Element{address, kernel.read(0, kernel.coords_at(address)),
                     (row < height) & (vector < vectors)};
    });
    launch_each(kernel, count);
  }

 private:
  MapBlocks blocks_;
};

}  // namespace

KernelPtr block_map_kernel(const MapBlocks& blocks) { return std::make_shared<BlockMap>(blocks); }

}  // namespace fuselage
