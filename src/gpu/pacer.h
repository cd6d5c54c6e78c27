// Submitted work cannot be taken back, so a long job is fed to the queue a little at a time.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>

#include "gpu/device.h"

namespace fuselage::gpu {

// How large a recurring job may be and still be quick enough to submit at once. A job's size is its
// count of dispatches times the bytes that it works on. Safe from any thread.
class QuickSize {
 public:
  // Above 1 for a job that needs a Pacer.
  double share_of(double size) const { return size / limit_; }
  void learn(double size, std::chrono::duration<double> time);

 private:
  std::atomic<double> limit_{16 << 20};
};

// Keeps at most two batches in the queue: one that runs, and one so that the GPU never idles.
class Pacer {
 public:
  // `between_batches` may throw to give the job up.
  Pacer(Device& device, std::function<void()> between_batches)
      : device_(device), between_batches_(std::move(between_batches)) {}

  // How many dispatches the next batch should have.
  size_t batch() const { return batch_; }
  // Waits for the batch before this one.
  void submitted(SubmissionPtr submission);
  // Waits for the last batch, and gives the time that all took.
  std::chrono::duration<double> finish();

 private:
  using Clock = std::chrono::steady_clock;

  Device& device_;
  std::function<void()> between_batches_;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point latest_ = start_;
  SubmissionPtr running_;
  size_t batch_ = 1;
};

}  // namespace fuselage::gpu
