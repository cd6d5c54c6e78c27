// Which GPUs there are, and which of them to offer. Nothing here touches a driver.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/target.h"

namespace fuselage::gpu {

enum class AdapterKind : uint8_t { Discrete, Integrated, Other, Software };  // best first

// Tells one card from its twin. Windows has LUIDs and Linux has PCI addresses.
struct Identity {
  uint32_t vendor_id = 0;
  uint32_t device_id = 0;
  std::string pci_address;  // such as 0000:65:00.0; empty where unknown
  uint64_t luid = 0;        // 0 where unknown
};

struct Adapter {
  uint32_t index = 0;  // in the instance's list
  std::string name;
  std::string driver;
  std::string backend;          // vulkan, dx12 or metal
  std::string shader_compiler;  // on dx12: "dxc VERSION", "fxc" or "fxc (old driver)"
  AdapterKind kind = AdapterKind::Other;
  Identity identity;
  uint64_t memory_bytes = 0;  // 0 where unknown
  bool timestamps = false;
  Target target;
  std::vector<Adapter> alternatives;  // the same GPU through other back ends

  // Whether it is one of tools/plan_diff's, which run nothing.
  bool only_described() const { return name.ends_with("described"); }
  // This GPU through the back end `wanted`, or this adapter if it has none such.
  const Adapter& through(std::string_view wanted) const;
};

enum class SoftwarePolicy : uint8_t { IfNoHardware, Always, Never };

// One adapter for each physical GPU, best first. A position in the result is a logical device id.
std::vector<Adapter> choose_adapters(std::vector<Adapter> found, SoftwarePolicy policy);

// For each adapter, its position in the host's own list of GPUs, if it is there.
std::vector<std::optional<size_t>> match_hardware(std::span<const Adapter> adapters,
                                                  std::span<const Identity> hardware);

// What a user should know before running on the adapter.
std::vector<std::string> drawbacks(const Adapter& adapter);

// What anything that is kept on disk for the adapter is keyed by.
Hash cache_key(const Adapter& adapter);

// For a driver that does not say. Tuning replaces it by a measurement.
int guess_compute_units(std::string_view name, AdapterKind kind, uint64_t memory_bytes);

std::string vendor_name(uint32_t vendor_id);
// Such as "f16,i64,subgroups".
std::string feature_list(const Target& target);

}  // namespace fuselage::gpu
