// What kernels that include fragments.wgsl have in common.
#pragma once

#include "kernels/writer.h"

namespace fuselage {

inline constexpr int kFragmentColumns = 16;  // and its depth

inline int fragment_rows(const Target& target) { return target.subgroup_size / 2; }

inline void use_open_fragments(KernelWriter& kernel, bool bfloat16 = false, int spare_vectors = 0) {
  kernel.set("SPARE_VECTORS", spare_vectors);
  kernel.set("IMITATED", static_cast<int>(kernel.target().fragments == Fragments::Imitated));
  kernel.set("BFLOAT16", static_cast<int>(bfloat16));
  kernel.set("SUBGROUP", kernel.target().subgroup_size);
  kernel.use_matrix_units();
}

}  // namespace fuselage
