#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace fuselage::gpu {

// Shares large memcpys with a few helper threads, because one core cannot fill the bus.
// The caller copies too, so a helper that wakes late costs nothing.
class CopyTeam {
  struct Job;

 public:
  // A copy under way. Destroying it takes a share of the work and returns when all is done.
  class Copy {
   public:
    explicit Copy(std::shared_ptr<Job> job) : job_(std::move(job)) {}
    Copy(const Copy&) = delete;
    Copy& operator=(const Copy&) = delete;
    ~Copy();

   private:
    std::shared_ptr<Job> job_;
  };

  static unsigned default_helpers();
  explicit CopyTeam(unsigned helpers) : helper_count_(helpers) {}
  ~CopyTeam();

  [[nodiscard]] Copy start(std::byte* target, const std::byte* source, size_t bytes);
  void copy(std::byte* target, const std::byte* source, size_t bytes) {
    const Copy whole = start(target, source, bytes);
  }

 private:
  void help();

  const unsigned helper_count_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::shared_ptr<Job> latest_;
  std::atomic<uint64_t> generation_{0};
  bool stopping_ = false;
  std::vector<std::thread> helpers_;  // started by the first large copy
};

}  // namespace fuselage::gpu
