#include "ep/run_tracker.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"

namespace fuselage::ep {
namespace {

// Bounds what a long Loop holds.
constexpr size_t kMaxParked = 64;
constexpr auto kProbeInterval = std::chrono::milliseconds(25);

}  // namespace

void RunSummary::add(PendingRun& finished) {
  std::ranges::move(finished.profile, std::back_inserter(profile));
  stalled |= finished.stalled;
}

void RunTracker::Run::finish_oldest() {
  const std::unique_ptr<PendingRun> work = std::move(parked.front());
  parked.pop_front();
  backlog -= work->backlog;
  work->finish();
  summary.add(*work);
}

void RunTracker::begin(const OrtRunOptions* options) {
  const std::lock_guard lock(mutex_);
  Run& run = runs_[std::this_thread::get_id()];
  run.options = options;
  run.next_probe = Clock::now() + kProbeInterval;
  run.cancelled = false;
}

bool RunTracker::is_cancelled(Run& run) {
  if (!run.cancelled && Clock::now() >= run.next_probe) {
    run.cancelled = probe_.is_set(run.options);
    run.next_probe = Clock::now() + kProbeInterval;
  }
  return run.cancelled;
}

void RunTracker::check_cancelled() {
  const std::lock_guard lock(mutex_);
  if (runs_.empty()) return;
  const auto own = runs_.find(std::this_thread::get_id());
  // A worker of the parallel executor cannot tell whose work it does.
  if (own != runs_.end() ? is_cancelled(own->second) : std::ranges::all_of(runs_, [&](auto& entry) {
        return is_cancelled(entry.second);
      })) {
    fail(ErrorKind::Internal, "the Run was cancelled: the terminate flag of its RunOptions is set");
  }
}

void RunTracker::park(std::unique_ptr<PendingRun> work) {
  if (!work) return;
  std::unique_lock lock(mutex_);
  const auto found = runs_.find(std::this_thread::get_id());
  Run* const run = found == runs_.end() ? nullptr : &found->second;
  lock.unlock();
  if (run) {
    run->backlog += work->backlog;
    run->parked.push_back(std::move(work));
    // A cancelled Run must wait for what it has queued. Two keep the GPU busy.
    while (run->parked.size() > (run->backlog > 1 ? 2 : kMaxParked)) run->finish_oldest();
    return;
  }
  work->finish();
  lock.lock();
  workers_.add(*work);
}

RunSummary RunTracker::end() {
  std::unique_lock lock(mutex_);
  auto entry = runs_.extract(std::this_thread::get_id());
  RunSummary summary = std::exchange(workers_, {});
  lock.unlock();
  if (!entry) return summary;
  Run& run = entry.mapped();
  while (!run.parked.empty()) run.finish_oldest();
  std::ranges::move(run.summary.profile, std::back_inserter(summary.profile));
  summary.stalled |= run.summary.stalled;
  return summary;
}

}  // namespace fuselage::ep
