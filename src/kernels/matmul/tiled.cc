#include "kernels/matmul/tiled.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "kernels/fragments.h"
#include "kernels/matmul/operands.h"

namespace fuselage {
namespace {

// A thread holds this many words of the epilogue's reads for each of its stores, all at once.
constexpr int kEpilogueWords = 4;
constexpr int kDestinations = 2;  // the operand that only a grouped product has

const char* name_of(TileForm form) {
  return std::array{"plain", "matrix", "direct", "thirds"}.at(static_cast<size_t>(form));
}

// An imitation passes each subgroup's right operand through workgroup memory after all.
int spare_vectors(const Tiling& tiling, const Target& target) {
  if (target.fragments != Fragments::Imitated) return 0;
  return 4 * tiling.part_columns * tiling.parts() * (tiling.form == TileForm::Thirds ? 3 : 1);
}

class TiledProduct : public Kernel {
 public:
  TiledProduct(const Tiling& tiling, bool grouped) : tiling_(tiling), grouped_(grouped) {}

  std::string describe() const override {
    return (grouped_ ? "grouped matmul " : "matmul ") + tiling_.text();
  }
  Dim work(const Node& node) const override {
    const auto [batch, rows, columns, depth] = computed_sizes(node);
    return ceil_div(batch * rows * columns, 1024) * depth + work_of_elements(node);
  }
  std::optional<Hash> settings() const override {
    return hash_of(describe(), tiling_.drained, tiling_.always_masked);
  }

  void generate(KernelWriter& kernel) const override {
    const ProductSizes sizes = computed_sizes(kernel.node());
    const Dim row_tiles = ceil_div(sizes.rows, tiling_.rows);
    const Dim column_tiles = ceil_div(sizes.columns, tiling_.columns);
    write_loader(kernel, 0, sizes.rows, tiling_.rows);
    write_loader(kernel, 1, sizes.columns, tiling_.columns);
    write_store(kernel, row_tiles, column_tiles);
    if (grouped_) {
      kernel.function("has_rows", {{sizes.batch}}, Type::U32, 1, [&](const Index& p, int) {
        return kernel.read(kDestinations, {p[0], 0}) < kernel.node().shape[0];
      });
    }

    kernel.set("GROUPED", static_cast<int>(grouped_));
    kernel.set("THREADS", tiling_.threads(kernel.target()));
    kernel.set("ROWS", tiling_.rows);
    kernel.set("COLUMNS", tiling_.columns);
    kernel.set("DEPTH", tiling_.depth);
    kernel.set_size("ROW_TILES", row_tiles);
    kernel.set_size("COLUMN_TILES", column_tiles);
    kernel.set_size("SLABS", ceil_div(sizes.depth, tiling_.depth));
    if (tiling_.open_fragments()) {
      set_open_fragments(kernel);
    } else {
      set_units(kernel);
    }
    kernel.launch(fmt::format("matmul/{}.wgsl", name_of(tiling_.form)),
                  sizes.batch * row_tiles * column_tiles);
  }

 private:
  ProductSizes computed_sizes(const Node& node) const {
    if (!grouped_) return sizes_of(node);
    const Shape& left = node.operands[0].extents;
    return {left[0], left[1], node.shape[1], left[2]};
  }

  // One tile more than there is keeps the masks that whole tiles would not need.
  int slack() const { return tiling_.always_masked ? 1 : 0; }

  int loaded_width() const { return tiling_.takes_halves() ? 8 : 4; }
  int rows_together() const { return tiling_.form == TileForm::Thirds ? 2 : 1; }

  // On open fragments a quad's stores lie side by side, and 16 bytes each suit memory best.
  int stored_width(const KernelWriter& kernel) const {
    const bool octets = tiling_.form == TileForm::Direct && tiling_.part_columns % 32 == 0 &&
                        bit_width(kernel.stored_dtype()) <= 16;
    return octets || tiling_.form == TileForm::Matrix ? 8 : 4;
  }

  void set_units(KernelWriter& kernel) const {
    const int unit = tiling_.matrix_units() ? kernel.target().matrix_tile : 4;
    kernel.set_type("T", compute_type(kernel.node().dtype));
    kernel.set("UNIT", unit);
    kernel.set("ROW_UNITS", tiling_.part_rows / unit);
    kernel.set("COLUMN_UNITS", tiling_.part_columns / unit);
    kernel.set("DEPTH_UNITS", tiling_.depth / unit / tiling_.slices);
    kernel.set("SLICES", tiling_.slices);
    kernel.set("SLICED", static_cast<int>(tiling_.slices > 1));
    kernel.set("GUARDS_READS", static_cast<int>(guards_reads(kernel)));
    if (!tiling_.matrix_units()) return;
    const int run = tiling_.drained;
    kernel.set("RUN", run);
    kernel.set("RUNS", tiling_.part_columns / unit / run);
    kernel.set("DRAIN_STEPS", ceil_div(run * unit * unit / 8, kernel.target().subgroup_size));
    kernel.set("SUBGROUP", kernel.target().subgroup_size);
    kernel.use_matrix_units();
  }

  void set_open_fragments(KernelWriter& kernel) const {
    const Target& target = kernel.target();
    use_open_fragments(kernel, tiling_.form == TileForm::Thirds, spare_vectors(tiling_, target));
    kernel.set("ROW_UNITS", tiling_.part_rows / fragment_rows(target));
    kernel.set("COLUMN_UNITS", tiling_.part_columns / kFragmentColumns);
    kernel.set("STAGED", static_cast<int>(tiling_.shares_rows()));
    kernel.set("CHUNKS", tiling_.depth / (4 * loaded_width()));
    kernel.set("A_TOGETHER", rows_together());
    kernel.set("STORED", stored_width(kernel));
    kernel.set("STORES", tiling_.part_columns / 4 / stored_width(kernel));
    kernel.set("STORES_OCTETS", static_cast<int>(stored_width(kernel) == 8));
    kernel.set("LINES_EACH", 2 * kFragmentColumns / fragment_rows(target));
  }

  // A branch around the next slab's reads keeps the compiler from putting them off. It costs more
  // than it saves where threads have many sums each, or where weights come with scales.
  bool guards_reads(const KernelWriter& kernel) const {
    const int many = tiling_.matrix_units() ? 64 * 64 : 8 * 4;
    return tiling_.part_rows * tiling_.part_columns < many && kernel.tensors_read(1) == 1;
  }

  void write_store(KernelWriter& kernel, const Dim& row_tiles, const Dim& column_tiles) const {
    const ProductSizes sizes = computed_sizes(kernel.node());
    const int width = stored_width(kernel);
    const Signature result{{sizes.batch, row_tiles * tiling_.rows,
                            (column_tiles + slack()) * (tiling_.columns / width)},
                           compute_type(kernel.node().dtype),
                           width};
    kernel.store("store", result, width, [&](const Index& p, int lane) {
      if (!grouped_)
        return product_element(kernel, p[0], p[1], p[2], width, lane, result.value(lane));
      const Expr row = max(cast(Type::Index, kernel.read(kDestinations, {p[0], p[1]})), 0);
      return matrix_element(kernel.node().shape, {}, row, p[2], width, lane, result.value(lane));
    });
    if (tiling_.matrix_units()) kernel.split_off_fetches(kEpilogueWords);
  }

  // A tile is read as lines of vectors, which run whichever way the operand lies in memory.
  void write_loader(KernelWriter& kernel, int operand, const Dim& size, int tile) const {
    const ProductSizes sizes = computed_sizes(kernel.node());
    const bool is_a = operand == 0;
    const bool along_depth =
        tiling_.open_fragments() || grouped_ || lies_along_depth(kernel, operand);
    const int width = loaded_width();
    const int lines = along_depth ? tile : tiling_.depth;
    const int vectors = (along_depth ? tiling_.depth : tile) / width;
    const Signature signature{{sizes.batch, ceil_div(size, tile) + slack(),
                               ceil_div(sizes.depth, tiling_.depth) + slack(), lines, vectors}};
    const auto element = [&](const Index& p, int lane) {
      const Expr along = p[4] * width + lane;
      const Expr other = p[1] * tile + (along_depth ? p[3] : along);
      const Expr depth = p[2] * tiling_.depth + (along_depth ? along : p[3]);
      return kernel.read(operand, is_a ? Index{p[0], other, depth} : Index{p[0], depth, other},
                         (other < size) & (depth < sizes.depth));
    };
    const char* name = is_a ? "operand_a" : "operand_b";
    if (tiling_.takes_halves()) {
      kernel.packed_halves(name, signature, element);
    } else {
      kernel.function(name, signature, compute_type(kernel.node().dtype), width, element);
    }
    kernel.split_off_fetches();
    const int in_turn = tiling_.threads(kernel.target()) * rows_together();
    const std::string prefix = is_a ? "A_" : "B_";
    kernel.set(prefix + "ALONG_DEPTH", static_cast<int>(along_depth));
    kernel.set(prefix + "LINES", lines);
    kernel.set(prefix + "VECTORS", vectors);
    kernel.set(prefix + "LOADS", ceil_div(lines * vectors, in_turn));
  }

  Tiling tiling_;
  bool grouped_;
};

}  // namespace

int Tiling::workgroup_bytes(const Target& target) const {
  const int spare = 16 * spare_vectors(*this, target);
  if (form == TileForm::Thirds) return 2 * 3 * rows * depth * 2 + spare;
  if (form == TileForm::Direct) return (shares_rows() ? rows * (2 * depth * 2 + 16) : 16) + spare;
  const int operands = (rows + columns) * depth;
  const int lines = std::max(rows, depth) + std::max(columns, depth);
  const int tiles = operands * (matrix_units() ? 2 : 4) + 16 * lines;
  const int unit = matrix_units() ? target.matrix_tile : 0;
  return tiles + parts() * unit * (drained * unit + 4) * 4;
}

std::string Tiling::text() const {
  return fmt::format("{} {}x{}x{} parts {}x{} slices {}", name_of(form), rows, columns, depth,
                     part_rows, part_columns, slices);
}

KernelPtr tiled_product(const Tiling& tiling) {
  return std::make_shared<TiledProduct>(tiling, false);
}

KernelPtr grouped_product(const Tiling& tiling) {
  return std::make_shared<TiledProduct>(tiling, true);
}

}  // namespace fuselage
