#pragma once

#include <cstdint>

#include "base/hash.h"

namespace fuselage {

// A dispatch of more workgroups is folded into rows of this many.
inline constexpr int64_t kGroupsPerRow = 32768;

// Whether a kernel can tell which elements of a matrix each thread holds. See
// kernels/fragments.wgsl.
enum class Fragments : uint8_t { Opaque, Open, Imitated };

// What generated kernels may use: an adapter's features and limits, less what options turn off.
struct Target {
  bool f16 = false;
  bool i64 = false;
  bool byte_dots = false;  // whether a dot product of four bytes is one instruction
  int subgroup_size = 0;   // 0 where there are no subgroups
  int matrix_tile = 0;     // edge of a cooperative matrix; nonzero needs f16 and a subgroup size
  // Whether the driver may join several subgroups of that size into one. Rules out matrices.
  bool wider_subgroups = false;
  bool scalar_tiles = false;    // whether matrices load only from arrays of scalars
  bool assumes_finite = false;  // whether the shader compiler may take every float for finite
  int max_matrix_sums = 128;    // the f32 sums that a thread of a matrix kernel has registers for
  Fragments fragments = Fragments::Opaque;
  bool bfloat16_thirds = false;  // whether six products of bf16 are quicker than one of f32
  int max_storage_buffers = 8;
  int max_workgroup_bytes = 16384;
  int max_workgroup_threads = 256;
  int max_immediate_bytes = 0;
  int64_t max_binding_bytes = int64_t{128} << 20;
  int64_t max_buffer_bytes = int64_t{256} << 20;
  int compute_units = 32;
  bool units_guessed = true;  // from the adapter's description, since the driver does not say
  // The work (see Kernel::work) that a compute unit surely does in a second, until it is timed.
  int64_t unit_pace = 10'000'000;
  // Whether f32 products may round their operands to f16, to use matrix units.
  bool f16_products = false;
  bool float_atomics = false;  // whether atomicAdd takes an f32 in a buffer
  // How often a workgroup polls for another's result before it gives up. It is 0 unless workgroups
  // are known to start in order and to run side by side.
  int patience = 0;

  // About `each` for every compute unit, so that 128 workgroups count as filling 132 units.
  int groups_to_fill(int each) const { return each * compute_units * 15 / 16; }

  bool has_open_fragments() const { return matrix_tile > 0 && fragments != Fragments::Opaque; }

  double starting_pace() const { return static_cast<double>(unit_pace) * compute_units; }

  Hash hash() const {
    const auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w] = *this;
    Hash hash;
    const auto add = [&](auto... members) { (hash.add(static_cast<int64_t>(members)), ...); };
    add(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w);
    return hash;
  }
};

}  // namespace fuselage
