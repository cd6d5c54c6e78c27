// Submitted work cannot be taken back, and systems reset a GPU that is busy with one submission for
// about 2 seconds. So a long job is fed to the queue a little at a time.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>

#include "gpu/device.h"

namespace fuselage::gpu {

// How much work of one kind a device does in a second. Safe from any thread.
class Pace {
 public:
  double per_second(const Target& target) const;
  // Above 1 for a job that is too long to submit at once, and needs a Pacer.
  double share_of(double work, const Target& target) const;
  void learn(double work, std::chrono::duration<double> time) { measured_ = work / time.count(); }

 private:
  std::atomic<double> measured_{0};
};

// Keeps at most two batches in the queue: one that runs, and one so that the GPU never idles.
class Pacer {
 public:
  // `between_batches` may throw to give the job up.
  Pacer(Device& device, double work_per_second, std::function<void()> between_batches);

  // The work that the next batch has room for.
  double room() const { return budget_ - filling_; }
  void add(double work) { filling_ += work; }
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
  double running_work_ = 0;
  double filling_ = 0;
  double budget_;
};

}  // namespace fuselage::gpu
