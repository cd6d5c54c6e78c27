#include "gpu/adapter.h"

#include <algorithm>
#include <cctype>
#include <tuple>

namespace fuselage::gpu {
namespace {

constexpr uint32_t kQualcomm = 0x5143;
constexpr uint32_t kQualcommAcpi = 0x4D4F4351;  // "QCOM", which Windows reports

uint32_t pci_vendor(uint32_t id) { return id == kQualcommAcpi ? kQualcomm : id; }

bool same_model(const Identity& a, const Identity& b) {
  return pci_vendor(a.vendor_id) == pci_vendor(b.vendor_id) && a.device_id == b.device_id;
}

// This settles it even where back ends give one GPU different ids, as they do an Adreno.
bool same_luid(const Identity& a, const Identity& b) { return a.luid != 0 && a.luid == b.luid; }

// Whether the two sit in the same slot, or nothing where they have no kind of address in common.
std::optional<bool> same_slot(const Identity& a, const Identity& b) {
  if (a.luid != 0 && b.luid != 0) return a.luid == b.luid;
  if (a.pci_address.empty() || b.pci_address.empty()) return std::nullopt;
  return std::ranges::equal(a.pci_address, b.pci_address, [](unsigned char x, unsigned char y) {
    return std::tolower(x) == std::tolower(y);
  });
}

bool is_software(const Adapter& adapter) { return adapter.kind == AdapterKind::Software; }

// Direct3D 12 has no matrix units, so Vulkan comes first, unless it is only a layer over the other.
int backend_rank(const Adapter& adapter) {
  if (adapter.backend == "dx12") return 1;
  return adapter.name.starts_with("Microsoft Direct3D12") ? 2 : 0;
}

// Of the adapters that show one GPU, the first stays, and those of other back ends hang from it.
std::vector<Adapter> one_for_each_gpu(std::vector<Adapter> found) {
  std::vector<Adapter> kept;
  for (Adapter& adapter : found) {
    const auto lacks_backend = [&](const Adapter& gpu) {
      return gpu.through(adapter.backend).backend != adapter.backend;
    };
    const auto first = std::ranges::find_if(kept, [&](const Adapter& gpu) {
      if ((is_software(adapter) || is_software(gpu)) && !lacks_backend(gpu)) return false;
      // Without addresses, twins pair off across back ends, so their number is still right.
      return same_luid(gpu.identity, adapter.identity) ||
             (same_model(gpu.identity, adapter.identity) &&
              same_slot(gpu.identity, adapter.identity).value_or(lacks_backend(gpu)));
    });
    if (first == kept.end()) {
      kept.push_back(std::move(adapter));
    } else if (lacks_backend(*first)) {
      first->alternatives.push_back(std::move(adapter));
    }
  }
  return kept;
}

}  // namespace

const Adapter& Adapter::through(std::string_view wanted) const {
  const auto other = std::ranges::find(alternatives, wanted, &Adapter::backend);
  return other == alternatives.end() ? *this : *other;
}

std::vector<Adapter> choose_adapters(std::vector<Adapter> found, SoftwarePolicy policy) {
  const bool has_hardware = !std::ranges::all_of(found, is_software);
  if (policy == SoftwarePolicy::Never || (policy == SoftwarePolicy::IfNoHardware && has_hardware)) {
    std::erase_if(found, is_software);
  }
  std::ranges::stable_sort(found, {}, [](const Adapter& adapter) {
    return std::tuple(backend_rank(adapter), -adapter.target.matrix_tile);
  });
  found = one_for_each_gpu(std::move(found));
  // Addresses break ties, so ids do not depend on the order in which drivers answer.
  std::ranges::stable_sort(found, {}, [](const Adapter& adapter) {
    return std::tuple(adapter.kind, ~adapter.memory_bytes, adapter.identity.pci_address,
                      adapter.identity.luid);
  });
  return found;
}

std::vector<std::optional<size_t>> match_hardware(std::span<const Adapter> adapters,
                                                  std::span<const Identity> hardware) {
  std::vector<std::optional<size_t>> matches(adapters.size());
  for (size_t a = 0; a < adapters.size(); ++a) {
    if (is_software(adapters[a])) continue;
    const Identity& wanted = adapters[a].identity;
    const auto is_twin = [&](const Identity& other) { return same_model(wanted, other); };
    const bool unique = std::ranges::count_if(hardware, is_twin) == 1 &&
                        std::ranges::count_if(adapters, is_twin, &Adapter::identity) == 1;
    for (size_t h = 0; h < hardware.size(); ++h) {
      if (same_luid(wanted, hardware[h]) ||
          (is_twin(hardware[h]) && same_slot(wanted, hardware[h]).value_or(unique))) {
        matches[a] = h;
      }
    }
  }
  return matches;
}

std::vector<std::string> drawbacks(const Adapter& adapter) {
  std::vector<std::string> found;
  const auto add = [&](const std::string& text) {
    found.push_back('"' + adapter.name + "\" " + text);
  };
  if (is_software(adapter)) add("is a software adapter: it runs on the CPU, and slowly");
  if (adapter.shader_compiler.starts_with("fxc")) {
    const std::string cure =
        adapter.shader_compiler == "fxc"
            ? "put dxcompiler.dll 1.8.2502 or later beside the provider's library"
            : "DXC needs a driver with shader model 6";
    add("runs on Direct3D 12 with the old compiler FXC, which is slow and has no f16 or "
        "subgroups; " +
        cure);
  }
  return found;
}

Hash cache_key(const Adapter& adapter) {
  return hash_of(FUSELAGE_VERSION, adapter.name, adapter.driver, adapter.backend,
                 adapter.shader_compiler);
}

int guess_compute_units(std::string_view name, AdapterKind kind, uint64_t memory_bytes) {
  // Software counts as large so that tests on it take the paths that a discrete GPU takes.
  if (kind == AdapterKind::Software) return 128;
  if (name.starts_with("Apple")) {
    for (const auto& [tier, units] : {std::pair{"Ultra", 64}, {"Max", 32}, {"Pro", 16}}) {
      if (name.ends_with(tier)) return units;
    }
  }
  if (kind != AdapterKind::Discrete) return 8;
  // Cards of every maker have come with 2 to 6 units for each GiB.
  if (memory_bytes == 0) return 128;
  return static_cast<int>(std::clamp<uint64_t>(memory_bytes >> 28, 8, 128));
}

std::string vendor_name(uint32_t vendor_id) {
  static constexpr std::pair<uint32_t, const char*> kVendors[] = {
      {0x1002, "AMD"},       {0x106B, "Apple"},       {0x10DE, "NVIDIA"}, {0x13B5, "Arm"},
      {0x1414, "Microsoft"}, {kQualcomm, "Qualcomm"}, {0x8086, "Intel"},  {0x10005, "Mesa"}};
  for (const auto& [id, name] : kVendors) {
    if (id == pci_vendor(vendor_id)) return name;
  }
  return "Unknown";
}

std::string feature_list(const Target& target) {
  std::string list;
  const auto add = [&](bool present, const char* name) {
    if (present) list += (list.empty() ? "" : ",") + std::string(name);
  };
  add(target.f16, "f16");
  add(target.i64, "i64");
  add(target.subgroup_size > 0, "subgroups");
  add(target.matrix_tile > 0, "matrices");
  add(target.max_immediate_bytes > 0, "immediates");
  return list;
}

}  // namespace fuselage::gpu
