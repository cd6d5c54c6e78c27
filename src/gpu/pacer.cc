#include "gpu/pacer.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace fuselage::gpu {
namespace {

constexpr auto kQuickTime = std::chrono::milliseconds(200);
constexpr auto kBatchTime = std::chrono::milliseconds(20);
// Bounds what is queued when slow dispatches follow quick ones.
constexpr size_t kLongestBatch = 32;

}  // namespace

void QuickSize::learn(double size, std::chrono::duration<double> time) {
  // Time can grow with the square of the size, as attention's does.
  if (time < kQuickTime) limit_ = std::max(limit_.load(), size * std::sqrt(kQuickTime / time));
}

void Pacer::submitted(SubmissionPtr submission) {
  const SubmissionPtr before = std::exchange(running_, std::move(submission));
  if (!before) return;
  device_.wait(*before);
  const Clock::time_point now = Clock::now();
  const auto time = now - std::exchange(latest_, now);
  if (time < kBatchTime / 2) batch_ = std::min(2 * batch_, kLongestBatch);
  if (time > kBatchTime) batch_ = std::max<size_t>(batch_ / (1 + time / kBatchTime), 1);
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
