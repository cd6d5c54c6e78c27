#include "gpu/pacer.h"

#include <algorithm>
#include <utility>

namespace fuselage::gpu {
namespace {

// Both leave room for work that takes longer than its estimate.
constexpr double kQuickSeconds = 0.1;
constexpr double kBatchSeconds = 0.02;
constexpr double kMostGrowth = 4;

}  // namespace

double Pace::per_second(const Target& target) const {
  const double measured = measured_;
  return measured > 0 ? measured : target.starting_pace();
}

double Pace::share_of(double work, const Target& target) const {
  return work / (per_second(target) * kQuickSeconds);
}

Pacer::Pacer(Device& device, double work_per_second, std::function<void()> between_batches)
    : device_(device),
      between_batches_(std::move(between_batches)),
      budget_(work_per_second * kBatchSeconds) {}

void Pacer::submitted(SubmissionPtr submission) {
  const SubmissionPtr before = std::exchange(running_, std::move(submission));
  const double work = std::exchange(running_work_, std::exchange(filling_, 0));
  if (!before) return;
  device_.wait(*before, Waiting::Idly);
  const Clock::time_point now = Clock::now();
  const std::chrono::duration<double> time = now - std::exchange(latest_, now);
  const double fitting = work * kBatchSeconds / std::max(time.count(), 1e-6);
  // A batch that was cut short says little about a longer one.
  budget_ = time.count() > kBatchSeconds ? std::min(budget_, fitting)
                                         : std::clamp(fitting, budget_, budget_ * kMostGrowth);
  try {
    if (between_batches_) between_batches_();
  } catch (...) {
    finish();
    throw;
  }
}

std::chrono::duration<double> Pacer::finish() {
  if (running_) device_.wait(*running_);
  return Clock::now() - start_;
}

}  // namespace fuselage::gpu
