#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "gpu/adapter.h"
#include "gpu/device.h"

namespace fuselage::gpu {

struct Instance;

// The machine's GPUs by logical id, over one WebGPU instance. Safe from any thread.
class DeviceTable {
 public:
  // Lists adapters and opens none. `fault_setting` is for FaultInjector.
  explicit DeviceTable(SoftwarePolicy policy, std::string_view fault_setting = {});

  // The table that the whole process shares while anyone holds it, set up from the environment.
  static std::shared_ptr<DeviceTable> shared();

  const std::vector<Adapter>& adapters() const { return adapters_; }
  // Why there are no adapters, and what to do about it.
  std::string_view why_empty() const;

  // Opens the device on first use, and again after it has been lost. A GPU can be open through
  // several back ends at once; `backend` is as for Adapter::through.
  std::shared_ptr<Device> open(size_t id, std::string_view backend = {});
  // True on the first call for each id and back end, so that a warning is given once.
  bool first_use(size_t id, std::string_view backend = {});

 private:
  struct Slot {
    std::mutex mutex;
    std::shared_ptr<Device> device;
    bool used = false;
  };

  const Adapter& adapter_of(size_t id, std::string_view backend) const;
  std::shared_ptr<Device> open_after_fork(const Adapter& adapter);

  std::shared_ptr<Instance> instance_;
  std::string fault_setting_;
  bool found_any_ = false;
  std::vector<Adapter> adapters_;
  std::vector<Slot> slots_;  // by Adapter::index
};

}  // namespace fuselage::gpu
