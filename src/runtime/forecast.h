// Guesses a stretch's next run from the latest, so that it can be encoded while the GPU works.
#pragma once

#include <deque>

#include "runtime/loaded_plan.h"

namespace fuselage {

// All that the commands of a replay depend on. It keeps nothing alive.
struct Situation {
  std::weak_ptr<const LoadedPlan> plan;
  std::vector<int64_t> symbols;
  std::vector<gpu::Buffer> callers;  // in a guess they have no handles, as they may be gone
  uint64_t workspace_version = 0;

  bool operator==(const Situation& other) const;
};

// Sizes are taken to change by the same step in every run, as they do while text is generated.
// Buffers are taken to come round in a short cycle, as when each is freed after its successor.
class Forecast {
 public:
  bool foresaw(const Situation& now) const { return next_ == now; }
  void observe(Situation now);
  const Situation& next() const { return next_; }

 private:
  std::deque<Situation> history_;  // of one plan, latest first
  Situation next_;
};

}  // namespace fuselage
