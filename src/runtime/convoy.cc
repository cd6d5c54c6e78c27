#include "runtime/convoy.h"

#include <algorithm>
#include <utility>

namespace fuselage {
namespace {

// One runs while the next is encoded.
constexpr size_t kConvoysInQueue = 2;
constexpr std::chrono::microseconds kLongestGathering(200);

std::vector<std::span<const gpu::Command>> cut_between_waves(std::span<const gpu::Command> rest,
                                                             size_t count) {
  std::vector<std::span<const gpu::Command>> pieces;
  for (; !rest.empty(); --count) {
    size_t end = (rest.size() + count - 1) / count;
    while (end < rest.size() && rest[end].overlaps) ++end;
    pieces.push_back(rest.first(end));
    rest = rest.subspan(end);
  }
  return pieces;
}

}  // namespace

std::vector<gpu::Command> side_by_side(std::vector<std::span<const gpu::Command>> runs) {
  std::vector<gpu::Command> all;
  std::vector<gpu::Command> copies;
  for (std::span<const gpu::Command>& run : runs) {
    for (; !run.empty() && run.front().pipeline == nullptr; run = run.subspan(1))
      all.push_back(run.front());
    const auto end = std::ranges::find(run, nullptr, &gpu::Command::pipeline);
    copies.insert(copies.end(), end, run.end());
    run = run.first(end - run.begin());
  }
  while (std::erase_if(runs, [](const auto& run) { return run.empty(); }), !runs.empty()) {
    const size_t first = all.size();
    for (std::span<const gpu::Command>& run : runs) {
      do {
        all.push_back(run.front());
        all.back().overlaps = all.size() > first + 1;
        run = run.subspan(1);
      } while (!run.empty() && run.front().overlaps);
    }
  }
  all.insert(all.end(), copies.begin(), copies.end());
  return all;
}

gpu::SubmissionPtr Convoy::submit(std::span<const gpu::Command> commands) {
  std::unique_lock lock(mutex_);
  if (!gathering_) gathering_ = std::make_shared<Group>();
  const std::shared_ptr<Group> group = gathering_;
  group->runs.push_back(commands);
  if (has_enough_runs(*group)) filled_.notify_one();
  while (!group->done) {
    if (!led_) {
      lead(*group, lock);
    } else if (group->taken < group->pieces.size()) {
      record_pieces(*group, lock);
    } else {
      changed_.wait(lock);
    }
  }
  if (group->failure) std::rethrow_exception(group->failure);
  return group->submission;
}

void Convoy::record_pieces(Group& group, std::unique_lock<std::mutex>& lock) {
  while (group.taken < group.pieces.size()) {
    const size_t at = group.taken++;
    lock.unlock();
    try {
      group.recordings[at] = device_.record(group.pieces[at]);
    } catch (const std::exception&) {
      group.recordings[at] = nullptr;  // The leader submits the commands, and meets the cause.
    }
    lock.lock();
    if (++group.recorded == group.pieces.size()) changed_.notify_all();
  }
}

void Convoy::lead(Group& group, std::unique_lock<std::mutex>& lock) {
  led_ = true;
  filled_.wait_for(lock, kLongestGathering, [&] { return has_enough_runs(group); });
  lock.unlock();
  try {
    if (queued_.size() >= kConvoysInQueue) {
      const gpu::SubmissionPtr oldest = std::move(queued_.front());
      queued_.pop_front();
      device_.wait(*oldest);
    }
    lock.lock();
    gathering_.reset();
    const std::vector<gpu::Command> all = side_by_side(group.runs);
    group.recordings.resize(group.runs.size());
    group.pieces = cut_between_waves(all, group.runs.size());
    changed_.notify_all();
    record_pieces(group, lock);
    changed_.wait(lock, [&] { return group.recorded == group.pieces.size(); });
    lock.unlock();
    std::vector<gpu::Command> recorded;
    for (const gpu::RecordingPtr& piece : std::span(group.recordings).first(group.pieces.size()))
      recorded.push_back({.recording = piece.get()});
    const bool failed = std::ranges::count(recorded, nullptr, &gpu::Command::recording) > 0;
    group.submission = queued_.emplace_back(device_.submit(failed ? all : recorded));
  } catch (...) {
    group.failure = std::current_exception();
  }
  if (!lock.owns_lock()) lock.lock();
  if (gathering_.get() == &group) gathering_.reset();
  group.done = true;
  led_ = false;
  changed_.notify_all();
}

}  // namespace fuselage
