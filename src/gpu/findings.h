// What has been learnt by trying a device. It is kept on disk for that GPU and driver.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "gpu/adapter.h"
#include "gpu/disk_cache.h"
#include "gpu/fault.h"

namespace fuselage::gpu {

// Kernels that drivers have been seen to compile wrongly.
enum class Family : uint8_t {
  Matrices,
  Subgroups,
  ByteDots,
  Halves,
  Infinities,
  Fragments,
  Thirds
};
inline constexpr std::array kFamilyNames = {"matrices",   "subgroups", "byte_dots", "f16",
                                            "infinities", "fragments", "thirds"};

// Safe from any thread.
class Findings {
 public:
  Findings(const Adapter& adapter, FaultInjector& faults);

  // Runs the family's check of that name, unless the answer is known.
  bool trusts(Family family, std::string_view name, const std::function<bool()>& check);
  std::vector<std::string> distrusted() const;

  // Empty if nothing is stored.
  std::string recall(const Hash& subject);
  void remember(const Hash& subject, std::string text);

 private:
  const Adapter& adapter_;
  FaultInjector& faults_;
  DiskCache disk_;
  std::mutex mutex_;
  HashMap<std::string> known_;
  std::map<Hash, std::mutex> checking_;
  std::array<std::atomic<bool>, kFamilyNames.size()> failed_{};
};

}  // namespace fuselage::gpu
