#include "gpu/readback.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace fuselage::gpu {
namespace {

// Each chunk costs a submission, so very large reads take larger ones.
uint64_t chunk_bytes(uint64_t total) {
  constexpr uint64_t kMiB = uint64_t{1} << 20;
  return total <= 32 * kMiB ? 2 * kMiB : 16 * kMiB;
}

class ChunkedReadback final : public Readback {
 public:
  ChunkedReadback(std::shared_ptr<Context> context, std::shared_ptr<CopyTeam> team)
      : context_(std::move(context)), team_(std::move(team)) {}

  ~ChunkedReadback() override {
    for (Chunk& chunk : chunks_) BufferPool::discard(chunk.stage);
  }

  void start(BufferPool& stages, const Buffer& buffer, uint64_t bytes, const Submit& submit) {
    std::vector<Command> commands;
    const uint64_t step = chunk_bytes(bytes);
    uint64_t at = 0;
    do {
      const uint64_t size = std::min(step, bytes - at);
      const Buffer* receipts = at + size == bytes ? context_->receipt_count() : nullptr;
      const uint64_t room = receipts ? round_up(size, 4) + 4 : size;
      Chunk& chunk = chunks_.emplace_back(Chunk{stages.take(size_class(room)), nullptr, size});
      commands.push_back({.source = &buffer,
                          .target = chunk.stage.get(),
                          .source_offset = at,
                          .size = round_up(size, 4)});
      if (receipts) {
        commands.push_back({.source = receipts,
                            .target = chunk.stage.get(),
                            .target_offset = room - 4,
                            .size = 4});
      }
      chunk.copied = submit(commands);
      context_->start_mapping(*chunk.stage);
      commands.clear();
      at += step;
    } while (at < bytes);
    ++context_->counters().readbacks;
    context_->counters().bytes_downloaded += static_cast<int64_t>(bytes);
  }

  void finish(void* destination) override {
    auto* next = static_cast<std::byte*>(destination);
    bool waited = false;
    for (Chunk& chunk : chunks_) {
      if (!context_->known_finished(*chunk.copied)) {
        context_->wait(*chunk.copied, !waited);
        waited = true;
      }
      const std::byte* const arrived = context_->mapped(*chunk.stage, chunk.copied.get());
      if (&chunk == &chunks_.back() && context_->receipt_count()) {
        uint32_t count = 0;
        std::memcpy(&count, arrived + round_up(chunk.bytes, 4), sizeof count);
        context_->check_receipts(count, *chunk.copied);
      }
      team_->copy(next, arrived, chunk.bytes);
      next += chunk.bytes;
      context_->unmap(*chunk.stage);
      chunk.stage.reset();
    }
  }

 private:
  struct Chunk {
    BufferPtr stage;  // null once it is back in the pool
    SubmissionPtr copied;
    uint64_t bytes = 0;
  };

  std::shared_ptr<Context> context_;
  std::shared_ptr<CopyTeam> team_;
  std::vector<Chunk> chunks_;
};

}  // namespace

std::unique_ptr<Readback> start_readback(std::shared_ptr<Context> context, BufferPool& stages,
                                         std::shared_ptr<CopyTeam> team, const Buffer& buffer,
                                         uint64_t bytes, const Submit& submit) {
  auto readback = std::make_unique<ChunkedReadback>(std::move(context), std::move(team));
  readback->start(stages, buffer, bytes, submit);
  return readback;
}

}  // namespace fuselage::gpu
