#include "runtime/constant_loader.h"

#include <algorithm>
#include <map>

#include "base/parallel.h"
#include "runtime/dispatch.h"

namespace fuselage {
namespace {

constexpr uint64_t kBindingAlignment = 256;  // the most that WebGPU lets a device ask for
// Larger buffers would save nothing more, and are harder to find room for.
constexpr int64_t kPackBytes = int64_t{256} << 20;
constexpr uint64_t kSourceBytes = uint64_t{16} << 20;
constexpr uint64_t kUploadChunk = uint64_t{4} << 20;
constexpr uint64_t kReadPiece = uint64_t{1} << 20;
constexpr size_t kMostReaders = 4;
// Buffers that only fed a setup step are freed once the GPU has caught up.
constexpr int64_t kBytesBetweenWaits = int64_t{8} << 20;

struct Pack {
  gpu::BufferPtr buffer;
  std::vector<gpu::Binding> members;
};

uint64_t room_for(const PlanConstant& constant) {
  return gpu::round_up(std::max<uint64_t>(constant.bytes, 1), kBindingAlignment);
}

}  // namespace

LoadContext::LoadContext(std::shared_ptr<gpu::Device> device, const Target& target,
                         onnx::Weights weights, bool checked_shaders, gpu::AllowancePtr allowance)
    : device(std::move(device)),
      target(target),
      weights(std::move(weights)),
      checked_shaders(checked_shaders),
      allowance(std::move(allowance)),
      store(WeightStore::of(this->device)) {
  static std::atomic<uint64_t> users{0};
  user = users++;
}

ConstantLoader::ConstantLoader(const Plan& plan, const LoadContext& context)
    : plan_(plan), context_(context), readers_(constants_.size()) {
  std::vector<Hash> keys;
  for (const PlanConstant& constant : constants_) keys.push_back(constant.key);
  places_ = context.store->find(keys, context.user);
  // A constant is listed after those that it is computed from.
  for (size_t i = constants_.size(); i-- > 0;) {
    if (!constants_[i].resident && readers_[i] == 0) {
      places_[i].reset();
      continue;
    }
    if (places_[i]) continue;
    missing_.push_back(i);
    if (!constants_[i].setup) continue;
    for (const Resource& resource : constants_[i].setup->bindings)
      readers_[resource.index] += static_cast<int>(resource.index != i);
  }
  std::ranges::reverse(missing_);
}

std::vector<ConstantPtr> ConstantLoader::load() {
  for (const std::vector<size_t>& group : group_missing()) place_together(group);
  std::vector<size_t> computed;
  std::vector<gpu::PipelineSource> sources;
  for (const size_t i : missing_) {
    if (!constants_[i].setup) continue;
    computed.push_back(i);
    sources.push_back(plan_.shaders[constants_[i].setup->shader]);
  }
  const std::vector<gpu::PipelinePtr> pipelines =
      device_.compile(sources, context_.checked_shaders);
  for (size_t at = 0; at < computed.size(); ++at) compute(computed[at], *pipelines[at]);
  for (size_t i = 0; i < constants_.size(); ++i) {
    if (constants_[i].resident) context_.store->add(constants_[i].key, places_[i], context_.user);
  }
  return std::move(places_);
}

// The residents that share a buffer. A dispatch cannot read the buffer that it writes, so a
// computed constant is of a later generation than its sources.
std::vector<std::vector<size_t>> ConstantLoader::group_missing() const {
  const auto limit = static_cast<uint64_t>(std::min(kPackBytes, target_.max_buffer_bytes));
  std::vector<int> generation(constants_.size());
  std::map<int, std::pair<size_t, uint64_t>> open;  // by generation: a group and its bytes
  std::vector<std::vector<size_t>> groups;
  for (const size_t i : missing_) {
    if (constants_[i].setup) {
      generation[i] = 1;
      for (const Resource& resource : constants_[i].setup->bindings) {
        if (resource.index != i)
          generation[i] = std::max(generation[i], generation[resource.index] + 1);
      }
    }
    if (!constants_[i].resident) continue;
    auto& [group, bytes] = open[generation[i]];
    if (bytes == 0 || bytes + room_for(constants_[i]) > limit) {
      group = groups.size();
      bytes = 0;
      groups.emplace_back();
    }
    groups[group].push_back(i);
    bytes += room_for(constants_[i]);
  }
  return groups;
}

// They are all computed, which happens later, or all uploaded.
void ConstantLoader::place_together(std::span<const size_t> indices) {
  const auto pack = std::make_shared<Pack>();
  uint64_t end = 0;
  for (const size_t i : indices) {
    pack->members.push_back({nullptr, end, room_for(constants_[i])});
    end += room_for(constants_[i]);
  }
  pack->buffer = device_.allocate_exact(end, context_.allowance.get());
  for (size_t at = 0; at < indices.size(); ++at) {
    pack->members[at].buffer = pack->buffer.get();
    places_[indices[at]] = ConstantPtr(pack, &pack->members[at]);
  }
  if (!constants_[indices.front()].setup) upload(indices);
}

void ConstantLoader::read(const PlanConstant& constant, uint64_t offset,
                          std::span<std::byte> into) const {
  if (!constant.weight) {
    std::copy_n(constant.table.data() + offset, into.size(), into.data());
    return;
  }
  const auto weight = context_.weights.find(*constant.weight);
  require(weight != context_.weights.end(), "a plan needs a weight that the model does not have");
  weight->second->read(offset, into);
}

// The bytes of a buffer from `start` on, however its constants divide them.
void ConstantLoader::read_piece(std::span<const size_t> neighbours, uint64_t start,
                                std::span<std::byte> piece) const {
  const uint64_t end = start + piece.size();
  for (const size_t i : neighbours) {
    const uint64_t offset = places_[i]->offset;
    const auto part = [&](uint64_t from, uint64_t to) {
      from = std::clamp(offset + from, start, end);
      return piece.subspan(from - start, std::clamp(offset + to, start, end) - from);
    };
    if (const auto data = part(0, constants_[i].bytes); !data.empty())
      read(constants_[i], std::max(start, offset) - offset, data);
    std::ranges::fill(part(constants_[i].bytes, places_[i]->size), std::byte{0});
  }
}

// Fills a whole buffer. One thread reads more slowly than the bus takes it, so several read the
// next chunk while this one goes up.
void ConstantLoader::upload(std::span<const size_t> neighbours) {
  const gpu::Buffer& buffer = *places_[neighbours.front()]->buffer;
  const auto read_chunk = [&](uint64_t start) {
    std::vector<std::byte>& chunk = chunks_[start / kUploadChunk % chunks_.size()];
    const uint64_t size = std::min(kUploadChunk, buffer.capacity - start);
    chunk.resize(std::max<size_t>(chunk.size(), size));
    in_parallel((size + kReadPiece - 1) / kReadPiece, kMostReaders, [&] {
      return [&](size_t piece) {
        const uint64_t at = piece * kReadPiece;
        read_piece(neighbours, start + at,
                   std::span(chunk).subspan(at, std::min(kReadPiece, size - at)));
      };
    });
    return std::span(chunk).first(size);
  };
  std::span<const std::byte> ready = read_chunk(0);
  for (uint64_t start = 0; !ready.empty(); start += kUploadChunk) {
    std::future<std::span<std::byte>> next;
    if (start + kUploadChunk < buffer.capacity)
      next = std::async(std::launch::async, read_chunk, start + kUploadChunk);
    device_.write(buffer, start, ready);
    ready = next.valid() ? next.get() : std::span<std::byte>();
  }
}

// It and those after it that only feed setup steps, as many as go up together.
std::vector<size_t> ConstantLoader::sources_from(size_t first) const {
  std::vector<size_t> sources = {first};
  // A limit on memory may have no room for more.
  if (constants_[first].setup || context_.allowance) return sources;
  uint64_t bytes = room_for(constants_[first]);
  for (auto next = std::ranges::upper_bound(missing_, first); next != missing_.end(); ++next) {
    if (constants_[*next].setup || places_[*next] || readers_[*next] == 0) continue;
    bytes += room_for(constants_[*next]);
    if (bytes > std::min<uint64_t>(kSourceBytes, target_.max_buffer_bytes)) break;
    sources.push_back(*next);
  }
  return sources;
}

void ConstantLoader::compute(size_t index, const gpu::Pipeline& pipeline) {
  const Step& step = *constants_[index].setup;
  std::vector<gpu::Binding> bindings;
  for (const Resource& resource : step.bindings) {
    if (!places_[resource.index]) place_together(sources_from(resource.index));
    bindings.push_back(page_of(*places_[resource.index], resource.page, target_));
  }
  std::vector<int32_t> parameters;
  for (const Size parameter : step.parameters)
    parameters.push_back(static_cast<int32_t>(plan_.sizes.constant(parameter)));
  gpu::BufferPtr uniform;
  if (step.uniform_offset >= 0) {
    uniform = device_.allocate_exact(4 * parameters.size());
    device_.write(*uniform, 0, std::as_bytes(std::span(parameters)));
    bindings.push_back(whole(*uniform));
    parameters.clear();
  }
  const gpu::BindGroupPtr group = device_.bind(pipeline, bindings);
  gpu::Command command = dispatch_of(pipeline, *group, plan_.sizes.constant(step.workgroups));
  command.immediates = parameters;
  const gpu::SubmissionPtr submission = device_.submit({&command, 1});
  for (const Resource& resource : step.bindings) {
    if (resource.index != index && --readers_[resource.index] == 0 &&
        !constants_[resource.index].resident)
      places_[resource.index].reset();
  }
  if (unwaited_ += constants_[index].bytes; unwaited_ > kBytesBetweenWaits) {
    device_.wait(*submission);
    unwaited_ = 0;
  }
}

}  // namespace fuselage
