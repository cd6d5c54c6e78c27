#include "gpu/carpool.h"

namespace fuselage::gpu {

SubmissionPtr Carpool::submit(std::span<const Command> copies) {
  Rider own{copies};
  {
    const std::scoped_lock lock(boarding_);
    waiting_.push_back(&own);
  }
  const std::scoped_lock driving(driving_);
  if (!own.submission && !own.failure) {
    std::vector<Rider*> riders;
    {
      const std::scoped_lock lock(boarding_);
      riders.swap(waiting_);
    }
    try {
      std::vector<Command> all;
      for (const Rider* rider : riders)
        all.insert(all.end(), rider->copies.begin(), rider->copies.end());
      const SubmissionPtr submission = submit_(all);
      for (Rider* rider : riders) rider->submission = submission;
    } catch (...) {
      for (Rider* rider : riders) rider->failure = std::current_exception();
    }
  }
  if (own.failure) std::rethrow_exception(own.failure);
  return own.submission;
}

}  // namespace fuselage::gpu
