#include "runtime/forecast.h"

#include <algorithm>

namespace fuselage {
namespace {

constexpr size_t kLongestCycle = 12;

bool same_callers(const Situation& a, const Situation& b) {
  return std::ranges::equal(a.callers, b.callers, {}, &gpu::Buffer::id, &gpu::Buffer::id);
}

bool same_plan(const Situation& a, const Situation& b) {
  return !a.plan.owner_before(b.plan) && !b.plan.owner_before(a.plan);
}

}  // namespace

bool Situation::operator==(const Situation& other) const {
  return same_plan(*this, other) && symbols == other.symbols &&
         workspace_version == other.workspace_version && same_callers(*this, other);
}

void Forecast::observe(Situation now) {
  for (gpu::Buffer& buffer : now.callers) buffer.handle = nullptr;
  if (!history_.empty() && !same_plan(now, history_.front())) history_.clear();
  next_ = now;
  if (!history_.empty()) {
    for (size_t i = 0; i < now.symbols.size(); ++i) {
      // Unsigned, since a symbol that stands for an input's contents can be anything.
      next_.symbols[i] = static_cast<int64_t>(2 * static_cast<uint64_t>(now.symbols[i]) -
                                              static_cast<uint64_t>(history_.front().symbols[i]));
    }
    const auto again = std::ranges::find_if(
        history_, [&](const Situation& earlier) { return same_callers(earlier, now); });
    if (again != history_.begin() && again != history_.end())
      next_.callers = std::prev(again)->callers;
  }
  history_.push_front(std::move(now));
  if (history_.size() > kLongestCycle) history_.pop_back();
}

}  // namespace fuselage
