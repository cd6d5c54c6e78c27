#include "gpu/copy_team.h"

#include <algorithm>
#include <chrono>
#include <cstring>

namespace fuselage::gpu {
namespace {

constexpr size_t kPieceBytes = size_t{128} << 10;
constexpr size_t kSharedFromBytes = size_t{512} << 10;
// Long enough to stay awake between the chunks of one transfer.
constexpr auto kLinger = std::chrono::microseconds(200);

}  // namespace

struct CopyTeam::Job {
  std::byte* target = nullptr;
  const std::byte* source = nullptr;
  size_t bytes = 0;
  std::atomic<size_t> claimed{0};
  std::atomic<size_t> copied{0};

  void work() {
    for (size_t at = claimed.fetch_add(kPieceBytes); at < bytes;
         at = claimed.fetch_add(kPieceBytes)) {
      const size_t piece = std::min(kPieceBytes, bytes - at);
      std::memcpy(target + at, source + at, piece);
      copied += piece;
    }
  }
};

CopyTeam::Copy::~Copy() {
  job_->work();
  while (job_->copied < job_->bytes) std::this_thread::yield();
}

unsigned CopyTeam::default_helpers() {
  return std::min(std::thread::hardware_concurrency() / 3, 5U);
}

CopyTeam::~CopyTeam() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    ++generation_;
  }
  posted_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

CopyTeam::Copy CopyTeam::start(std::byte* target, const std::byte* source, size_t bytes) {
  auto job = std::make_shared<Job>();
  job->target = target;
  job->source = source;
  job->bytes = bytes;
  if (bytes >= kSharedFromBytes && helper_count_ > 0) {
    {
      const std::lock_guard lock(mutex_);
      while (helpers_.size() < helper_count_) helpers_.emplace_back([this] { help(); });
      latest_ = job;
      ++generation_;
    }
    posted_.notify_all();
  }
  return Copy(std::move(job));
}

void CopyTeam::help() {
  for (uint64_t seen = 0;;) {
    const auto sleep_at = std::chrono::steady_clock::now() + kLinger;
    while (generation_ == seen && std::chrono::steady_clock::now() < sleep_at) {
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [&] { return generation_ != seen; });
    if (stopping_) return;
    seen = generation_;
    const std::shared_ptr<Job> job = latest_;
    lock.unlock();
    job->work();
  }
}

}  // namespace fuselage::gpu
