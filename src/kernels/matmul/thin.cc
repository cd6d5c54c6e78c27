#include "kernels/matmul/thin.h"

#include "base/error.h"
#include "kernels/matmul/operands.h"

namespace fuselage {
namespace {

class ThinProduct : public Kernel {
 public:
  explicit ThinProduct(const ThinTiling& tiling) : tiling_(tiling) {}

  std::string describe() const override {
    return fmt::format("matmul thin {}x{} lanes {}", tiling_.rows, tiling_.width, tiling_.lanes);
  }
  std::optional<Hash> settings() const override { return Hash().add(describe()); }
  int64_t code_copies(const Node& /*node*/) const override {
    return int64_t{kThinStep} * tiling_.width;
  }

  void generate(KernelWriter& kernel) const override {
    const ProductSizes sizes = sizes_of(kernel.node());
    const Type type = compute_type(kernel.node().dtype);
    const int rows = tiling_.rows;
    const int width = tiling_.width;
    const int across = kThinThreads / tiling_.lanes;
    const Dim row_tiles = ceil_div(sizes.rows, rows);
    const Dim vectors = ceil_div(sizes.columns, width);
    const Dim steps = ceil_div(sizes.depth, kThinStep);
    kernel.function("step_sums", {{sizes.batch, row_tiles, vectors, steps}}, type,
                    std::max(rows * width, 8), [&](const Index& p, int lane) {
                      const Expr row = min(p[1] * rows + lane / width, sizes.rows - 1);
                      const Expr column = p[2] * width + lane % width;
                      Expr sum = type == Type::F32 ? Expr(-0.0F) : zero(type);
                      for (int i = 0; i < kThinStep && lane < rows * width; ++i) {
                        const Expr k = p[3] * kThinStep + i;
                        const Expr inside = k < sizes.depth;
                        sum = sum + kernel.read(0, {p[0], row, k}, inside) *
                                        kernel.read(1, {p[0], k, column},
                                                    inside & (column < sizes.columns));
                      }
                      return sum;
                    });
    const Signature result{{sizes.batch, row_tiles * rows, vectors * (width / 4)}, type, 4};
    kernel.store("store", result, 4, [&](const Index& p, int lane) {
      return product_element(kernel, p[0], p[1], p[2], 4, lane, result.value(lane));
    });
    const Dim column_tiles = ceil_div(vectors, across);
    kernel.set_type("QUAD", type, 4);
    kernel.set("THREADS", kThinThreads);
    kernel.set("ROWS", rows);
    kernel.set("QUADS", width / 4);
    kernel.set("LANES", tiling_.lanes);
    kernel.set("ALONG_DEPTH", static_cast<int>(lies_along_depth(kernel, 1)));
    kernel.set_size("VECTORS", vectors);
    kernel.set_size("STEPS", steps);
    kernel.set_size("ROW_TILES", row_tiles);
    kernel.set_size("COLUMN_TILES", column_tiles);
    kernel.launch("matmul/thin.wgsl", sizes.batch * row_tiles * column_tiles);
  }

 private:
  ThinTiling tiling_;
};

}  // namespace

KernelPtr thin_product(const ThinTiling& tiling) { return std::make_shared<ThinProduct>(tiling); }

}  // namespace fuselage
