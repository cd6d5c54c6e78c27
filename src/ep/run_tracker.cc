#include "ep/run_tracker.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace fuselage::ep {
namespace {

// Bounds what a long Loop holds.
constexpr size_t kMaxParked = 64;

void append(std::vector<ProfiledDispatch>& all, std::vector<ProfiledDispatch> more) {
  std::ranges::move(more, std::back_inserter(all));
}

}  // namespace

void RunTracker::Run::finish_oldest() {
  const std::unique_ptr<PendingRun> work = std::move(parked.front());
  parked.pop_front();
  work->finish();
  append(profile, std::move(work->profile));
}

void RunTracker::begin() {
  const std::lock_guard lock(mutex_);
  runs_.try_emplace(std::this_thread::get_id());
}

void RunTracker::park(std::unique_ptr<PendingRun> work) {
  if (!work) return;
  std::unique_lock lock(mutex_);
  const auto found = runs_.find(std::this_thread::get_id());
  Run* const run = found == runs_.end() ? nullptr : &found->second;
  lock.unlock();
  if (run) {
    run->parked.push_back(std::move(work));
    if (run->parked.size() > kMaxParked) run->finish_oldest();
    return;
  }
  work->finish();
  lock.lock();
  append(workers_profile_, std::move(work->profile));
}

std::vector<ProfiledDispatch> RunTracker::end() {
  std::unique_lock lock(mutex_);
  auto entry = runs_.extract(std::this_thread::get_id());
  std::vector<ProfiledDispatch> profile = std::exchange(workers_profile_, {});
  lock.unlock();
  if (!entry) return profile;
  Run& run = entry.mapped();
  while (!run.parked.empty()) run.finish_oldest();
  append(profile, std::move(run.profile));
  return profile;
}

}  // namespace fuselage::ep
