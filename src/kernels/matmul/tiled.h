#pragma once

#include "base/target.h"
#include "kernels/kernel.h"

namespace fuselage {

enum class TileForm : uint8_t {
  Plain,
  Matrix,  // f16 on matrix units
  Direct,  // the same on open fragments, whose operands should lie along the depth
  Thirds,  // f32 as three bf16 each, likewise
};

// How a product is shared out. A workgroup computes `rows` x `columns`, `depth` at a time.
struct Tiling {
  TileForm form;
  int rows;
  int columns;
  int depth;
  // What one subgroup (with matrix units) or one thread (without) computes.
  int part_rows;
  int part_columns;
  int slices = 1;   // teams of threads that share out the depth; not with matrix units
  int drained = 1;  // fragments side by side that reach the epilogue at once; with matrix units
  bool always_masked = false;  // so that products of any size can share the shader

  bool matrix_units() const { return form != TileForm::Plain; }
  bool takes_halves() const { return matrix_units() && form != TileForm::Thirds; }
  bool open_fragments() const { return matrix_units() && form != TileForm::Matrix; }
  bool shares_rows() const { return columns > part_columns; }  // between its parts
  int parts() const { return rows / part_rows * (columns / part_columns); }
  int threads(const Target& target) const {
    return parts() * slices * (matrix_units() ? target.subgroup_size : 1);
  }
  int workgroup_bytes(const Target& target) const;
  std::string text() const;
};

// Its operands are those of a Product.
KernelPtr tiled_product(const Tiling& tiling);
// The same for a Plain or Matrix tiling as high as each batch, giving one matrix. A third operand,
// [batch, rows], says which of its rows each row becomes. One beyond the last is dropped, and a
// batch that starts with such a row is skipped. Both matrices are read along the depth.
KernelPtr grouped_product(const Tiling& tiling);
inline constexpr int kGroupedProductBytes = 16;  // of workgroup memory, beyond the tiling's

}  // namespace fuselage
