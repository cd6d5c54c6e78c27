#pragma once

#include <chrono>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "ep/terminate_probe.h"
#include "runtime/program.h"

namespace fuselage::ep {

struct RunSummary {
  std::vector<ProfiledDispatch> profile;
  bool stalled = false;

  void add(PendingRun& finished);
};

// Holds each Run's submitted work until the Run ends. By then its outputs have been read back, and
// that one wait has covered everything.
class RunTracker {
 public:
  void begin(const OrtRunOptions* options);
  // Throws if this thread's Run has been told to terminate. A short Run never asks.
  void check_cancelled();
  // Finishes at once on a thread that began no Run, such as a worker of the parallel executor.
  void park(std::unique_ptr<PendingRun> work);
  // Finishes this thread's work.
  RunSummary end();

 private:
  using Clock = std::chrono::steady_clock;

  struct Run {
    const OrtRunOptions* options = nullptr;
    Clock::time_point next_probe;
    bool cancelled = false;
    double backlog = 0;  // the sum over `parked`
    std::deque<std::unique_ptr<PendingRun>> parked;
    RunSummary summary;

    void finish_oldest();
  };

  bool is_cancelled(Run& run);

  std::mutex mutex_;
  TerminateProbe probe_;
  std::unordered_map<std::thread::id, Run> runs_;  // each one's work is its own thread's alone
  RunSummary workers_;
};

}  // namespace fuselage::ep
