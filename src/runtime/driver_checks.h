// Kernels that depend on the driver are tried on cases with known answers before they are used.
#pragma once

#include <future>
#include <map>

#include "compile/plan.h"

namespace fuselage {

// Checks, in the background, the families that the plans use. Each check compiles beside the plans'
// own pipelines, so it adds little time.
class DriverChecks {
 public:
  DriverChecks(std::span<const Plan> plans, const std::shared_ptr<gpu::Device>& device,
               const Target& target);

  // Waits for the checks. Call it once.
  std::vector<gpu::Family> failures();

 private:
  std::multimap<gpu::Family, std::future<bool>> verdicts_;
};

// Makes kernels do without the family. Gives false if they already do all that they can.
bool do_without(gpu::Family family, Target& target);

}  // namespace fuselage
