#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "gpu/context.h"
#include "gpu/copy_team.h"

namespace fuselage::gpu {

// Host to device. Large writes go in chunks, so the bus moves one while the host fills the next.
class Uploader {
 public:
  Uploader(std::shared_ptr<Context> context, std::shared_ptr<CopyTeam> team)
      : context_(std::move(context)), team_(std::move(team)) {}

  void write(const Buffer& buffer, uint64_t offset, std::span<const std::byte> bytes);
  void trim();

 private:
  // A staging buffer that is mapped, or will be once `last_use` has finished.
  struct Stage {
    BufferPtr buffer;
    SubmissionPtr last_use;
  };

  void write_through_queue(const Buffer& buffer, uint64_t offset, std::span<const std::byte> bytes);
  void write_in_chunks(const Buffer& buffer, uint64_t offset, std::span<const std::byte> bytes);
  Stage take_stage();
  void send(Stage stage, const Buffer& target, uint64_t offset, uint64_t bytes);

  std::shared_ptr<Context> context_;
  std::shared_ptr<CopyTeam> team_;
  std::mutex mutex_;
  std::deque<Stage> stages_;  // oldest first
  int64_t waits_at_last_write_ = 0;
  uint64_t queued_bytes_ = 0;  // written through the queue since the last wait
};

}  // namespace fuselage::gpu
