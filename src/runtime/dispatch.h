// How a step's bindings and workgroups are handed to the device.
#pragma once

#include <algorithm>

#include "compile/plan.h"

namespace fuselage {

inline gpu::Binding whole(const gpu::Buffer& buffer) { return {&buffer, 0, buffer.capacity}; }

inline gpu::Binding page_of(const gpu::Binding& tensor, int page, const Target& target) {
  const auto limit = static_cast<uint64_t>(target.max_binding_bytes);
  const uint64_t start = page * limit;
  return {tensor.buffer, tensor.offset + start, std::min(tensor.size - start, limit)};
}

// A dispatch of `groups` workgroups, folded into two dimensions as `group_index` expects.
inline gpu::Command dispatch_of(const gpu::Pipeline& pipeline, const gpu::BindGroup& bindings,
                                int64_t groups) {
  return {.pipeline = &pipeline,
          .bind_group = &bindings,
          .groups_x = static_cast<uint32_t>(std::min(groups, kGroupsPerRow)),
          .groups_y = static_cast<uint32_t>((groups + kGroupsPerRow - 1) / kGroupsPerRow)};
}

}  // namespace fuselage
