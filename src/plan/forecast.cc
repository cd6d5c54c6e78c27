#include "plan/forecast.h"

#include <algorithm>

namespace fuselage {
namespace {

bool same_plan(const Situation& a, const Situation& b) {
  return !a.plan.owner_before(b.plan) && !b.plan.owner_before(a.plan);
}

}  // namespace

bool Situation::operator==(const Situation& other) const {
  return same_plan(*this, other) && symbols == other.symbols &&
         workspace_version == other.workspace_version &&
         std::ranges::equal(callers, other.callers, {}, &gpu::Buffer::id, &gpu::Buffer::id);
}

void Forecast::observe(Situation now) {
  for (gpu::Buffer& buffer : now.callers) buffer.handle = nullptr;
  next_ = now;
  if (same_plan(now, latest_)) {
    next_.callers = std::move(latest_.callers);
    for (size_t i = 0; i < now.symbols.size(); ++i) {
      // Unsigned, since a symbol that stands for an input's contents can be anything.
      next_.symbols[i] = static_cast<int64_t>(2 * static_cast<uint64_t>(now.symbols[i]) -
                                              static_cast<uint64_t>(latest_.symbols[i]));
    }
  }
  latest_ = std::move(now);
}

}  // namespace fuselage
