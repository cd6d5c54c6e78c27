#include "gpu/receipts.h"

#include <algorithm>

#include "gpu/context.h"

namespace fuselage::gpu {

Receipts::Receipts(const FbDevice* device) {
  constexpr std::string_view kAction = "preparing to count submissions";
  constexpr std::string_view kShader =
      "@group(0) @binding(0) var<storage, read_write> count: u32;\n"
      "@compute @workgroup_size(1) fn main() { count += 1; }\n";
  check(fb_buffer_create(device, count_.capacity, static_cast<uint32_t>(BufferKind::Storage),
                         &count_.handle),
        kAction);
  buffer_.reset(count_.handle);
  const auto access = static_cast<uint8_t>(Access::Write);
  const FbPipelineSource source{
      .wgsl = kShader.data(), .wgsl_size = kShader.size(), .accesses = &access, .binding_count = 1};
  FbPipeline* pipeline = nullptr;
  check(fb_pipeline_create(device, &source, &pipeline), kAction);
  pipeline_.reset(pipeline);
  const FbBinding binding{count_.handle, 0, count_.capacity};
  FbBindGroup* bindings = nullptr;
  check(fb_bind_group_create(device, pipeline, &binding, 1, &bindings), kAction);
  bindings_.reset(bindings);
}

bool Receipts::append_to(std::vector<FbCommand>& commands) const {
  // It shares their pass, which is what Metal gives up as a whole.
  const auto last = std::find_if(commands.rbegin(), commands.rend(),
                                 [](const FbCommand& command) { return command.pipeline; });
  if (last == commands.rend()) return false;
  commands.insert(last.base(),
                  {.pipeline = pipeline_.get(), .bind_group = bindings_.get(), .groups = {1, 1}});
  return true;
}

}  // namespace fuselage::gpu
