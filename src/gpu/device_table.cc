#include "gpu/device_table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "gpu/context.h"

namespace fuselage::gpu {
namespace {

constexpr uint32_t kAmd = 0x1002;
constexpr uint32_t kIntel = 0x8086;
constexpr uint32_t kNvidia = 0x10DE;

// Their matrix units do 16 times the work of their f32 units. Other cards' do 2 to 4 times.
bool is_for_data_centres(std::string_view name) {
  const auto named = [&](const char* part) { return name.find(part) != std::string_view::npos; };
  return !named("RTX") &&
         std::ranges::any_of(std::array{"A100", "A800", "H100", "H200", "H800", "B200", "B300"},
                             named);
}

// Where it can, the bridge has already narrowed Vulkan's range of sizes to one.
void describe_subgroups(const FbAdapterInfo& info, Target& target) {
  const std::string_view backend = info.backend;
  uint32_t least = info.subgroup_min;
  uint32_t most = info.subgroup_max;
  if (least == 0) return;
  // wgpu gives one range for every GPU under Metal.
  if (backend == "metal" && std::string_view(info.name).starts_with("Apple")) least = most = 32;
  // Intel's compilers choose from 8 to 32 for each shader, whatever range Direct3D reports.
  if (backend == "dx12" && info.vendor_id == kIntel) {
    least = std::min(least, 8U);
    most = std::max(most, 32U);
  }
  target.subgroup_size = static_cast<int>(least);
  target.wider_subgroups = most > least;
}

Target target_of(const FbAdapterInfo& info, AdapterKind kind) {
  const auto as_int = [](uint32_t limit) { return static_cast<int>(std::min(limit, 1U << 30)); };
  Target target;
  target.f16 = info.f16 != 0;
  target.i64 = info.i64 != 0;
  target.float_atomics = info.float_atomics != 0;
  const bool metal = std::string_view(info.backend) == "metal";
  // WebGPU does not say. Metal spells it out, as does Direct3D's old compiler, which lacks f16.
  target.byte_dots = target.f16 && !metal;
  target.scalar_tiles = target.assumes_finite = metal;
  describe_subgroups(info, target);
  const bool exact_subgroups = target.subgroup_size > 0 && !target.wider_subgroups;
  target.matrix_tile = target.f16 && exact_subgroups ? as_int(info.matrix_tile) : 0;
  // A Radeon's matrices take twice the registers of NVIDIA's, and the others have fewer.
  if (info.vendor_id == kAmd || info.vendor_id == kIntel) target.max_matrix_sums = 64;
  if (info.vendor_id == kNvidia && target.matrix_tile == 16 && info.whole_matrices != 0) {
    target.fragments = Fragments::Open;
    target.bfloat16_thirds = info.bfloat16_matrices != 0 && is_for_data_centres(info.name);
  }
  if (metal) target.max_matrix_sums = 32;
  target.max_storage_buffers = as_int(info.max_storage_buffers);
  target.max_workgroup_bytes = as_int(info.max_workgroup_bytes);
  target.max_workgroup_threads = as_int(info.max_workgroup_threads);
  target.max_immediate_bytes = as_int(info.max_immediate_bytes);
  target.max_binding_bytes =
      static_cast<int64_t>(std::bit_floor(std::min(info.max_binding_bytes, uint64_t{1} << 31)));
  target.max_buffer_bytes =
      static_cast<int64_t>(std::min(info.max_buffer_bytes, uint64_t{1} << 48));
  target.units_guessed = info.compute_units == 0;
  target.compute_units = target.units_guessed
                             ? guess_compute_units(info.name, kind, info.memory_bytes)
                             : as_int(info.compute_units);
  // Some 30 ms. Only on Vulkan does an atomic load surely pass the compute unit's own cache.
  if (info.vendor_id == kNvidia && std::string_view(info.backend) == "vulkan" &&
      !target.units_guessed)
    target.patience = 1 << 16;
  if (kind == AdapterKind::Software) target.unit_pace = 15'000;
  return target;
}

Adapter describe(const Instance& instance, uint32_t index) {
  FbAdapterInfo info{};
  check(fb_adapter_info(instance.handle.get(), index, &info), "describing a GPU");
  const auto kind = static_cast<AdapterKind>(info.kind);
  return {.index = index,
          .name = info.name,
          .driver = info.driver,
          .backend = info.backend,
          .shader_compiler = info.shader_compiler,
          .kind = kind,
          .identity = {info.vendor_id, info.device_id, info.pci_address, info.luid},
          .memory_bytes = kind == AdapterKind::Software ? 0 : info.memory_bytes,
          .timestamps = info.timestamps != 0,
          .target = target_of(info, kind)};
}

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

SoftwarePolicy software_policy() {
  constexpr const char* kName = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER";
  const std::string_view value = environment(kName);
  if (value.empty()) return SoftwarePolicy::IfNoHardware;
  require(value == "0" || value == "1", "{} is \"{}\"; it must be 0 or 1", kName, value);
  return value == "1" ? SoftwarePolicy::Always : SoftwarePolicy::Never;
}

}  // namespace

DeviceTable::DeviceTable(SoftwarePolicy policy, std::string_view fault_setting)
    : instance_(std::make_shared<Instance>(fault_setting)), fault_setting_(fault_setting) {
  const uint32_t count = instance_->adapter_count;
  for (uint32_t index = 0; index < count; ++index) adapters_.push_back(describe(*instance_, index));
  found_any_ = count > 0;
  adapters_ = choose_adapters(std::move(adapters_), policy);
  slots_ = std::vector<Slot>(count);
}

std::shared_ptr<DeviceTable> DeviceTable::shared() {
  refuse_inherited_gpu();
  struct Shared {
    std::mutex mutex;
    std::weak_ptr<DeviceTable> table;
  };
  static Shared& shared = *new Shared;  // never destroyed: hosts call in during exit
  const std::lock_guard lock(shared.mutex);
  std::shared_ptr<DeviceTable> table = shared.table.lock();
  if (!table) {
    table = std::make_shared<DeviceTable>(software_policy(), environment("FUSELAGE_INJECT_FAULT"));
    shared.table = table;
  }
  return table;
}

std::string_view DeviceTable::why_empty() const {
  if (found_any_) {
    return "only software adapters were found, and ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=0 hides "
           "them; install your GPU's driver, or unset that variable";
  }
#if defined(_WIN32)
  return "no Vulkan or Direct3D 12 adapter was found; install your GPU's driver";
#elif defined(__APPLE__)
  return "no Metal adapter was found";
#else
  return "no Vulkan adapter was found; install the Vulkan loader (libvulkan1 or vulkan-loader) and "
         "your GPU's Vulkan driver (mesa-vulkan-drivers, or NVIDIA's, which in a container needs "
         "NVIDIA_DRIVER_CAPABILITIES=all)";
#endif
}

const Adapter& DeviceTable::adapter_of(size_t id, std::string_view backend) const {
  require(id < adapters_.size(), "there is no WebGPU device {}: this machine has {}", id,
          adapters_.size());
  return adapters_[id].through(backend);
}

std::shared_ptr<Device> DeviceTable::open(size_t id, std::string_view backend) {
  const Adapter& adapter = adapter_of(id, backend);
  Slot& chosen = slots_[adapter.index];
  const std::lock_guard lock(chosen.mutex);
  if (chosen.device && chosen.device->lost()) chosen.device.reset();
  if (!chosen.device) {
    chosen.device = instance_->made_at_fork_depth == fork_depth() ? open_device(instance_, adapter)
                                                                  : open_after_fork(adapter);
  }
  return chosen.device;
}

// The parent only listed the GPUs, so a driver may be able to start afresh.
std::shared_ptr<Device> DeviceTable::open_after_fork(const Adapter& adapter) {
  try {
    return open_device(std::make_shared<Instance>(fault_setting_), adapter);
  } catch (const Error& error) {
    fail(error.kind(), "{}. This process is a fork, which the driver may not allow; {}",
         error.what(), kForkAdvice);
  }
}

bool DeviceTable::first_use(size_t id, std::string_view backend) {
  Slot& chosen = slots_[adapter_of(id, backend).index];
  const std::lock_guard lock(chosen.mutex);
  return !std::exchange(chosen.used, true);
}

}  // namespace fuselage::gpu
