#include "gpu/handle.h"

#include <atomic>
#include <cstdlib>

#include "base/error.h"

namespace fuselage::gpu {
namespace {

std::atomic<bool> exiting{false};

}  // namespace

void check(FbStatus status, std::string_view action) {
  if (status == FbStatus::Ok) return;
  char cause[4096];
  fb_last_error(cause, sizeof cause);
  if (status == FbStatus::DeviceLost) {
    fail(ErrorKind::DeviceLost, "the GPU device was lost ({}); create a new session", cause);
  }
  if (status == FbStatus::OutOfMemory) {
    fail(ErrorKind::OutOfMemory, "out of GPU memory while {}: {}", action, cause);
  }
  fail(ErrorKind::Internal, "{} failed: {}", action, cause);
}

void watch_for_exit() {
  std::atexit([] { exiting = true; });
}

bool process_is_exiting() { return exiting; }

}  // namespace fuselage::gpu
