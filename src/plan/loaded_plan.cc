#include "plan/loaded_plan.h"

#include <algorithm>
#include <future>

namespace fuselage {
namespace {

constexpr int64_t kUploadChunk = int64_t{8} << 20;
// Buffers that only fed a setup step are freed once the GPU has caught up.
constexpr int64_t kBytesBetweenWaits = int64_t{8} << 20;

class ConstantLoader {
 public:
  ConstantLoader(LoadedPlan& loaded, gpu::Device& device, const Target& target,
                 ConstantCache& cache)
      : constants_(loaded.plan.constants),
        buffers_(loaded.constants),
        device_(device),
        target_(target),
        cache_(cache),
        readers_(constants_.size()),
        reserved_(constants_.size()) {
    buffers_.resize(constants_.size());
    // A constant is listed after those that it is computed from.
    for (size_t i = constants_.size(); i-- > 0;) {
      if (!constants_[i].resident && readers_[i] == 0) continue;
      if (const auto found = cache.find(constants_[i].key); found != cache.end())
        buffers_[i] = found->second.lock();
      if (buffers_[i] || !constants_[i].setup) continue;
      setups_.insert(setups_.begin(), i);
      for (const Place& place : constants_[i].setup->bindings)
        readers_[place.index] += static_cast<int>(place.index != i);
    }
  }

  std::vector<size_t> missing_residents() const {
    std::vector<size_t> missing;
    for (size_t i = 0; i < constants_.size(); ++i) {
      if (constants_[i].resident && !buffers_[i]) missing.push_back(i);
    }
    return missing;
  }

  void load(bool checked) {
    reserve_residents();
    std::vector<gpu::PipelineSource> sources;
    for (const size_t i : setups_) sources.push_back(constants_[i].setup->source);
    const std::vector<gpu::PipelinePtr> pipelines = device_.compile(sources, checked);
    for (size_t at = 0; at < setups_.size(); ++at) compute(setups_[at], *pipelines[at]);
    for (size_t i = 0; i < constants_.size(); ++i) {
      if (constants_[i].resident) cache_[constants_[i].key] = buffer(i);
      constants_[i].setup.reset();
    }
  }

 private:
  // Buffers share blocks of GPU memory. Largest first, the small ones fill the gaps.
  void reserve_residents() {
    std::vector<size_t> order = missing_residents();
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return constants_[i].bytes; });
    for (const size_t i : order) reserved_[i] = device_.allocate_exact(constants_[i].bytes);
  }

  const gpu::BufferPtr& buffer(size_t index) {
    if (buffers_[index]) return buffers_[index];
    const PlanConstant& constant = constants_[index];
    buffers_[index] =
        reserved_[index] ? std::move(reserved_[index]) : device_.allocate_exact(constant.bytes);
    for (int64_t offset = 0; constant.reader && offset < constant.bytes; offset += kUploadChunk) {
      chunk_.resize(std::max<size_t>(chunk_.size(), std::min(kUploadChunk, constant.bytes)));
      const auto bytes = std::span(chunk_).first(std::min(kUploadChunk, constant.bytes - offset));
      constant.reader(offset, bytes);
      device_.write(*buffers_[index], offset, bytes);
    }
    return buffers_[index];
  }

  void compute(size_t index, const gpu::Pipeline& pipeline) {
    const Step& step = *constants_[index].setup;
    std::vector<gpu::Binding> bindings;
    for (const Place& place : step.bindings)
      bindings.push_back(window_of(*buffer(place.index), place.window, target_));
    std::vector<int32_t> parameters;
    for (const Dim& parameter : step.parameters)
      parameters.push_back(static_cast<int32_t>(parameter.hint()));
    gpu::BufferPtr uniform;
    if (step.uniform_offset >= 0) {
      uniform = device_.allocate_exact(4 * parameters.size());
      device_.write(*uniform, 0, std::as_bytes(std::span(parameters)));
      bindings.push_back(window_of(*uniform, 0, target_));
      parameters.clear();
    }
    const gpu::BindGroupPtr group = device_.bind(pipeline, bindings);
    gpu::Command command = dispatch_of(pipeline, *group, step.groups.hint());
    command.immediates = parameters;
    const gpu::SubmissionPtr submission = device_.submit({&command, 1});
    for (const Place& place : step.bindings) {
      if (place.index != index && --readers_[place.index] == 0 && !constants_[place.index].resident)
        buffers_[place.index].reset();
    }
    if (unwaited_ += constants_[index].bytes; unwaited_ > kBytesBetweenWaits) {
      device_.wait(*submission);
      unwaited_ = 0;
    }
  }

  std::vector<PlanConstant>& constants_;
  std::vector<gpu::BufferPtr>& buffers_;
  gpu::Device& device_;
  const Target& target_;
  ConstantCache& cache_;
  std::vector<int> readers_;
  std::vector<gpu::BufferPtr> reserved_;  // allocated, but not yet filled
  std::vector<size_t> setups_;
  std::vector<std::byte> chunk_;
  int64_t unwaited_ = 0;
};

std::unordered_map<int, int> find_copies(const Plan& plan) {
  std::unordered_map<int, int> copied_to;
  for (const Step& step : plan.steps) {
    const Place& target = step.bindings.back();
    const int output = step.plain_copy && target.kind == Place::Kind::Output ? target.index : -1;
    for (const Place& place : step.bindings) {
      if (place.kind != Place::Kind::Input) continue;
      int& known = copied_to.try_emplace(place.index, output).first->second;
      if (known != output) known = -1;
    }
  }
  return copied_to;
}

}  // namespace

std::shared_ptr<const LoadedPlan> load_plan(Plan plan, gpu::Device& device, const Target& target,
                                            bool checked, ConstantCache& cache) {
  auto loaded = std::make_shared<LoadedPlan>(LoadedPlan{std::move(plan)});
  loaded->copied_to = find_copies(loaded->plan);
  ConstantLoader constants(*loaded, device, target, cache);
  std::vector<gpu::PipelineSource> sources;
  for (Step& step : loaded->plan.steps) sources.push_back(std::move(step.source));
  // The pipelines compile while the weights go up.
  const bool uploads = !constants.missing_residents().empty();
  auto pipelines = std::async(uploads ? std::launch::async : std::launch::deferred,
                              [&] { return device.compile(sources, checked); });
  constants.load(checked);
  loaded->pipelines = pipelines.get();
  return loaded;
}

gpu::Binding window_of(const gpu::Buffer& buffer, int window, const Target& target) {
  const auto limit = static_cast<uint64_t>(target.max_binding_bytes);
  const uint64_t offset = window * limit;
  return {&buffer, offset, std::min(buffer.capacity - offset, limit)};
}

gpu::Command dispatch_of(const gpu::Pipeline& pipeline, const gpu::BindGroup& bindings,
                         int64_t groups) {
  return {.pipeline = &pipeline,
          .bind_group = &bindings,
          .groups_x = static_cast<uint32_t>(std::min(groups, kGroupsPerRow)),
          .groups_y = static_cast<uint32_t>((groups + kGroupsPerRow - 1) / kGroupsPerRow)};
}

}  // namespace fuselage
