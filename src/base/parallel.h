#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace fuselage {

// Shares the indices below `count` out among up to `max_threads` threads, the caller's included.
// `make_worker` runs once on each, and gives the function that handles one index.
template <typename MakeWorker>
void in_parallel(size_t count, size_t max_threads, const MakeWorker& make_worker) {
  std::atomic<size_t> next{0};
  const auto work = [&] {
    const auto handle = make_worker();
    for (size_t index = next++; index < count; index = next++) handle(index);
  };
  const size_t threads =
      std::min<size_t>({count, max_threads, std::thread::hardware_concurrency()});
  std::vector<std::future<void>> helpers;  // their destructors wait, should `work` throw here
  for (size_t i = 1; i < threads; ++i) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace fuselage
