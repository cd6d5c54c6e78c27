#include "gpu/adapter.h"

#include <algorithm>
#include <cctype>
#include <tuple>

namespace fuselage::gpu {
namespace {

bool same_model(const Identity& a, const Identity& b) {
  return a.vendor_id == b.vendor_id && a.device_id == b.device_id;
}

// Whether the two sit in the same slot, or nothing where they have no kind of address in common.
std::optional<bool> same_slot(const Identity& a, const Identity& b) {
  if (a.luid != 0 && b.luid != 0) return a.luid == b.luid;
  if (a.pci_address.empty() || b.pci_address.empty()) return std::nullopt;
  return std::ranges::equal(a.pci_address, b.pci_address, [](unsigned char x, unsigned char y) {
    return std::tolower(x) == std::tolower(y);
  });
}

bool is_software(const Adapter& adapter) { return adapter.kind == AdapterKind::Software; }

// Drops the adapters that show an earlier one's GPU through another back end or driver.
std::vector<Adapter> without_duplicates(std::vector<Adapter> found) {
  std::vector<Adapter> kept;
  std::vector<bool> paired;
  for (Adapter& adapter : found) {
    bool duplicate = false;
    for (size_t i = 0; i < kept.size() && !duplicate && !is_software(adapter); ++i) {
      if (!same_model(kept[i].identity, adapter.identity)) continue;
      // Without addresses, twins pair off across back ends, so their number is still right.
      const bool may_pair = kept[i].backend != adapter.backend && !paired[i];
      duplicate = same_slot(kept[i].identity, adapter.identity).value_or(may_pair);
      if (duplicate) paired[i] = true;
    }
    if (duplicate) continue;
    kept.push_back(std::move(adapter));
    paired.push_back(false);
  }
  return kept;
}

}  // namespace

std::vector<Adapter> choose_adapters(std::vector<Adapter> found, SoftwarePolicy policy) {
  const bool has_hardware = !std::ranges::all_of(found, is_software);
  if (policy == SoftwarePolicy::Never || (policy == SoftwarePolicy::IfNoHardware && has_hardware)) {
    std::erase_if(found, is_software);
  }
  // D3D12 has no matrix units, so it is the one to drop where a GPU appears twice.
  std::ranges::stable_sort(found, {}, [](const Adapter& adapter) {
    return std::tuple(adapter.backend == "dx12", -adapter.target.matrix_tile);
  });
  found = without_duplicates(std::move(found));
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
      if (is_twin(hardware[h]) && same_slot(wanted, hardware[h]).value_or(unique)) matches[a] = h;
    }
  }
  return matches;
}

std::string vendor_name(uint32_t vendor_id) {
  static constexpr std::pair<uint32_t, const char*> kVendors[] = {
      {0x1002, "AMD"},       {0x106B, "Apple"},    {0x10DE, "NVIDIA"}, {0x13B5, "Arm"},
      {0x1414, "Microsoft"}, {0x5143, "Qualcomm"}, {0x8086, "Intel"},  {0x10005, "Mesa"}};
  for (const auto& [id, name] : kVendors) {
    if (id == vendor_id) return name;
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
