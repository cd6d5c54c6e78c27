#include "gpu/uploader.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace fuselage::gpu {
namespace {

// Up to here the queue's own staging is faster, as it needs no submission.
constexpr uint64_t kQueueWriteBytes = uint64_t{1} << 20;
constexpr uint64_t kChunkBytes = uint64_t{2} << 20;
// Staging may lie in the GPU's own memory, so there is little of it.
constexpr size_t kMaxStages = 4;
// The queue's staging lives until a wait, and running out of it loses the device.
constexpr uint64_t kMaxQueuedBytes = uint64_t{2} << 20;

}  // namespace

void Uploader::write(const Buffer& buffer, uint64_t offset, std::span<const std::byte> bytes) {
  const size_t whole = bytes.size() / 4 * 4;
  if (whole > kQueueWriteBytes) {
    write_in_chunks(buffer, offset, bytes.first(whole));
  } else if (whole > 0) {
    write_through_queue(buffer, offset, bytes.first(whole));
  }
  if (whole < bytes.size()) {
    std::byte last_word[4] = {};
    std::memcpy(last_word, bytes.data() + whole, bytes.size() - whole);
    write_through_queue(buffer, offset + whole, last_word);
  }
  context_->counters().bytes_uploaded += static_cast<int64_t>(bytes.size());
}

void Uploader::write_through_queue(const Buffer& buffer, uint64_t offset,
                                   std::span<const std::byte> bytes) {
  check(fb_buffer_write(context_->device(), buffer.handle, offset, bytes.data(), bytes.size()),
        "copying to the GPU");
  std::unique_lock lock(mutex_);
  const int64_t waits = context_->counters().waits;
  if (std::exchange(waits_at_last_write_, waits) != waits) queued_bytes_ = 0;
  queued_bytes_ += bytes.size();
  if (queued_bytes_ < kMaxQueuedBytes) return;
  lock.unlock();
  context_->wait(*context_->submit({}));
}

void Uploader::write_in_chunks(const Buffer& buffer, uint64_t offset,
                               std::span<const std::byte> bytes) {
  Stage filled;
  uint64_t filled_at = 0;
  for (uint64_t at = 0; at < bytes.size(); at += kChunkBytes) {
    Stage stage = take_stage();
    {
      const CopyTeam::Copy filling =
          team_->start(context_->mapped(*stage.buffer, stage.last_use.get()), bytes.data() + at,
                       std::min<uint64_t>(kChunkBytes, bytes.size() - at));
      if (filled.buffer) send(std::move(filled), buffer, offset + filled_at, kChunkBytes);
    }
    filled = std::move(stage);
    filled_at = at;
  }
  send(std::move(filled), buffer, offset + filled_at, bytes.size() - filled_at);
}

Uploader::Stage Uploader::take_stage() {
  std::unique_lock lock(mutex_);
  // Reuse follows from waits, not from timing, so a repeated run needs no more than the first did.
  if (stages_.size() >= kMaxStages ||
      (!stages_.empty() && context_->known_finished(*stages_.front().last_use))) {
    Stage stage = std::move(stages_.front());
    stages_.pop_front();
    lock.unlock();
    context_->wait(*stage.last_use);
    return stage;
  }
  lock.unlock();
  return {context_->create_buffer(kChunkBytes, BufferKind::Upload), nullptr};
}

void Uploader::send(Stage stage, const Buffer& target, uint64_t offset, uint64_t bytes) {
  context_->unmap(*stage.buffer);
  const Command copy{
      .source = stage.buffer.get(), .target = &target, .target_offset = offset, .size = bytes};
  stage.last_use = context_->submit({&copy, 1});
  context_->start_mapping(*stage.buffer);
  const std::lock_guard lock(mutex_);
  stages_.push_back(std::move(stage));
}

void Uploader::trim() {
  std::deque<Stage> released;
  const std::lock_guard lock(mutex_);
  released.swap(stages_);
}

}  // namespace fuselage::gpu
