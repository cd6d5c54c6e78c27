// Submits the short runs of several threads together. Such a run spends its time waiting between
// dispatches, and a barrier stops the whole queue, so side by side they share those waits.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>

#include "gpu/device.h"

namespace fuselage {

// The commands of independent runs as one list, in which each run's nth wave overlaps the others'.
// A run has clears, then dispatches, then copies.
std::vector<gpu::Command> side_by_side(std::vector<std::span<const gpu::Command>> runs);

class Convoy {
 public:
  explicit Convoy(gpu::Device& device) : device_(device) {}

  // How many have a run under way.
  void set_threads(size_t count) { threads_ = count; }
  // Gathers runs while earlier convoys are at work, and returns once these are submitted.
  gpu::SubmissionPtr submit(std::span<const gpu::Command> commands);

 private:
  struct Group {
    std::vector<std::span<const gpu::Command>> runs;
    // Encoding takes about as long as running, so the threads of the runs share it.
    std::vector<std::span<const gpu::Command>> pieces;
    std::vector<gpu::RecordingPtr> recordings;
    size_t taken = 0;
    size_t recorded = 0;
    bool done = false;
    gpu::SubmissionPtr submission;
    std::exception_ptr failure;
  };

  // A convoy takes hardly longer for more runs, so two large ones in turn are quickest.
  bool has_enough_runs(const Group& group) const { return 2 * group.runs.size() >= threads_; }
  void lead(Group& group, std::unique_lock<std::mutex>& lock);
  void record_pieces(Group& group, std::unique_lock<std::mutex>& lock);

  gpu::Device& device_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable filled_;
  std::atomic<size_t> threads_{0};
  std::shared_ptr<Group> gathering_;
  bool led_ = false;
  std::deque<gpu::SubmissionPtr> queued_;  // the leader's alone
};

}  // namespace fuselage
