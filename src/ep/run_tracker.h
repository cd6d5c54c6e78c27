#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "plan/program.h"

namespace fuselage::ep {

// Holds each Run's submitted work until the Run ends. By then its outputs have been read back, and
// that one wait has covered everything.
class RunTracker {
 public:
  void begin();
  // Finishes at once on a thread that began no Run, such as a worker of the parallel executor.
  void park(std::unique_ptr<PendingRun> work);
  // Finishes this thread's work and gives its profile.
  std::vector<ProfiledDispatch> end();

 private:
  struct Run {
    std::deque<std::unique_ptr<PendingRun>> parked;
    std::vector<ProfiledDispatch> profile;

    void finish_oldest();
  };

  std::mutex mutex_;
  std::unordered_map<std::thread::id, Run> runs_;  // each touched by its own thread alone
  std::vector<ProfiledDispatch> workers_profile_;
};

}  // namespace fuselage::ep
