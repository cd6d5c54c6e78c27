#include "gpu/fork.h"

#include <atomic>

#include "base/error.h"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace fuselage::gpu {
namespace {

std::atomic<bool> any_gpu_opened{false};
std::atomic<bool> inherited{false};
std::atomic<int> forks{0};

}  // namespace

void watch_for_forks() {
#ifndef _WIN32
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] {
    ++forks;
    inherited = any_gpu_opened.load();
  });
#endif
#ifdef __APPLE__
  note_gpu_opened();  // Listing Metal's devices is enough to make a child abort.
#endif
}

void note_gpu_opened() { any_gpu_opened = true; }

int fork_depth() { return forks; }

bool gpu_is_inherited() { return inherited; }

void refuse_inherited_gpu() {
  require(!inherited,
          "this process is a fork of one that had opened the GPU, which cannot be used after a "
          "fork; {}",
          kForkAdvice);
}

}  // namespace fuselage::gpu
