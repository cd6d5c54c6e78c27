// A submission holds the queue for far longer than a small copy takes, so the copies of threads
// that would queue up go as one.
#pragma once

#include <exception>
#include <mutex>
#include <vector>

#include "gpu/device.h"

namespace fuselage::gpu {

class Carpool {
 public:
  explicit Carpool(Submit submit) : submit_(std::move(submit)) {}

  SubmissionPtr submit(std::span<const Command> copies);

 private:
  struct Rider {
    std::span<const Command> copies;
    SubmissionPtr submission;
    std::exception_ptr failure;
  };

  Submit submit_;
  std::mutex boarding_;
  std::vector<Rider*> waiting_;
  std::mutex driving_;  // also guards what the riders are told
};

}  // namespace fuselage::gpu
