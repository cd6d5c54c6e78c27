#pragma once

#include <cstdint>

namespace fuselage {

// What generated kernels may use: an adapter's features and limits, less what options turn off.
struct Target {
  bool f16 = false;
  bool i64 = false;
  bool byte_dots = false;  // whether a dot product of four bytes is one instruction
  int subgroup_size = 0;   // 0 where there are no subgroups, or their size is only a range
  int matrix_tile = 0;     // edge of a cooperative matrix; nonzero needs f16 and a subgroup size
  int max_storage_buffers = 8;
  int max_workgroup_bytes = 16384;
  int max_workgroup_threads = 256;
  int max_immediate_bytes = 0;
  int64_t max_binding_bytes = int64_t{128} << 20;
  int64_t max_buffer_bytes = int64_t{256} << 20;
  // Workgroups that run at once. WebGPU does not say, so it is a guess from the kind of adapter.
  int compute_units = 32;
  // Whether f32 products may round their operands to f16, to use matrix units.
  bool f16_products = false;

  // How many workgroups with this much memory run at once on a compute unit. Under Vulkan, even an
  // H200 shares out no more than one workgroup may take.
  int resident_groups(int bytes) const { return max_workgroup_bytes / bytes; }
};

}  // namespace fuselage
