#include "compile/waves.h"

#include <algorithm>

namespace fuselage {
namespace {

constexpr size_t kWidestWave = 4;
// A result that is made early lives longer, and a large dispatch fills the GPU by itself.
constexpr int64_t kMostBytesForEachUnit = 32 << 10;

// An update writes where its base is, which may be a caller's buffer that others read.
bool updates_in_place(const Cluster& cluster) {
  return cluster.root->base != nullptr || !cluster.updates.empty();
}

bool reads_any(std::span<const Shader> variants, const NodeSet& tensors) {
  return std::ranges::any_of(variants, [&](const Shader& shader) {
    return std::ranges::any_of(shader.bindings, [&](const ShaderBinding& binding) {
      return tensors.contains(binding.node);
    });
  });
}

}  // namespace

std::vector<Wave> form_waves(std::span<const Cluster> clusters,
                             std::span<const std::vector<Shader>> shaders, const Target& target,
                             const ComputedOutputs& outputs, size_t reach) {
  const auto is_small = [&](size_t at) {
    return bytes_of(*clusters[at].output).typical() <= kMostBytesForEachUnit * target.compute_units;
  };
  std::vector<Wave> waves;
  std::vector<bool> placed(clusters.size());
  // Those of constants run before all others, if they can.
  for (size_t at = 0; at < clusters.size() && reach > 0; ++at) {
    placed[at] = clusters[at].output->constant;
    if (placed[at]) waves.push_back({at});
  }
  for (size_t first = 0; first < clusters.size(); ++first) {
    if (placed[first]) continue;
    Wave& wave = waves.emplace_back(Wave{first});
    if (!is_small(first) || updates_in_place(clusters[first])) continue;
    NodeSet pending = {clusters[first].output};
    for (size_t at = first + 1;
         at < clusters.size() && pending.size() <= reach && wave.size() < kWidestWave; ++at) {
      if (placed[at]) continue;
      if (updates_in_place(clusters[at])) break;
      // An output may share its buffer with an input that earlier clusters read.
      placed[at] = is_small(at) && !outputs.contains(clusters[at].output) &&
                   !reads_any(shaders[at], pending);
      if (placed[at]) wave.push_back(at);
      pending.insert(clusters[at].output);
    }
  }
  return waves;
}

}  // namespace fuselage
