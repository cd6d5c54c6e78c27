#include "ep/spread.h"

#include <algorithm>
#include <limits>

#include "ep/context_node.h"
#include "ep/graph_reader.h"

namespace fuselage::ep {
namespace {

// Working memory depends on the inputs, so this much, or a quarter if that is less, is left for it.
constexpr int64_t kHeadroom = int64_t{512} << 20;

// For each node, those that go where it goes: itself, and the nodes of constants alone that it is
// the first to need, such as a weight's DequantizeLinear. Those may come long before it.
std::vector<std::vector<size_t>> form_groups(std::span<const PlacedNode> nodes) {
  std::vector<std::vector<size_t>> groups(nodes.size());
  std::map<std::string, size_t> made_of_constants;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i].place == PlacedNode::Place::Partition) groups[i] = {i};
    if (groups[i].empty() || nodes[i].alone) continue;
    if (std::ranges::all_of(nodes[i].device_inputs, [&](const std::string& input) {
          return made_of_constants.contains(input);
        })) {
      for (const std::string& output : nodes[i].outputs) made_of_constants[output] = i;
    }
    for (const std::string& input : nodes[i].device_inputs) {
      const auto maker = made_of_constants.find(input);
      if (maker == made_of_constants.end()) continue;
      for (const size_t member : std::exchange(groups[maker->second], {}))
        groups[i].push_back(member);
    }
  }
  return groups;
}

// By the first input of their nodes, since the weights of such siblings may be joined.
std::map<std::string, int64_t> repacked_bytes(std::span<const PlacedNode> nodes,
                                              std::span<const std::vector<NodeWeight>> weights) {
  std::map<std::string, int64_t> bytes;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const NodeWeight& weight : weights[i]) {
      if (weight.repacked && !nodes[i].device_inputs.empty())
        bytes[nodes[i].device_inputs[0]] += weight.bytes;
    }
  }
  return bytes;
}

}  // namespace

std::vector<NodeWeight> weights_of(const OrtNode* node, WeightReader& reader) {
  std::vector<NodeWeight> weights;
  const bool compiled = is_context_node(node);
  if (compiled) {
    weights.push_back({get<const char*>(api().Node_GetName, node), weight_bytes_of(node),
                       [checksum = seal_of(node).checksum] { return checksum; }});
  }
  const std::string_view op = get<const char*>(api().Node_GetOperatorType, node);
  for (const OrtValueInfo* input :
       compiled && !keeps_constants(node) ? real_inputs_of(node) : inputs_of(node)) {
    if (!is_constant(input) && !is_overridable(input)) continue;
    const bool passed = compiled || is_overridable(input);
    const onnx::ValueInfo info = info_of(input);
    double bytes = bit_width(info.dtype) / 8.0;
    for (const onnx::DeclaredDim& dim : info.shape.value_or(std::vector<onnx::DeclaredDim>()))
      bytes *= static_cast<double>(std::max<int64_t>(dim.size, 0));
    const auto identity = [&reader, input, info, passed, known = std::optional<Hash>()]() mutable {
      if (!known) known = passed ? Hash() : reader.read(input, info)->identity;
      return *known;
    };
    weights.push_back({info.name, static_cast<int64_t>(std::min(bytes, 0x1p48)), identity,
                       !passed && is_float(info.dtype) && !op.starts_with("Gather"), passed});
  }
  return weights;
}

Spreader::Weights Spreader::passed_among(Weights weights) {
  std::erase_if(weights, [](const auto& weight) { return !weight.second->passed; });
  return weights;
}

Spreader::Room& Spreader::room_on(size_t gpu) {
  if (const auto known = rooms_.find(gpu); known != rooms_.end()) return known->second;
  const SessionGpu& opened = gpus_.open(gpu);
  Room room{std::numeric_limits<int64_t>::max() / 2};
  if (opened.program.allowance) {
    room.whole = opened.program.allowance->limit();
  } else if (const gpu::Budget budget = opened.device->budget(); budget.limit > 0) {
    room.shared = opened.weights->promised();
    int64_t promised = 0;
    for (const auto& weight : room.shared) promised += weight.second;
    room.whole = std::max<int64_t>(budget.limit - std::max(budget.used, promised), 0);
  }
  room.headroom = std::min(room.whole / 4, kHeadroom);
  room.left = room.whole -= room.headroom;
  return rooms_[gpu] = std::move(room);
}

int64_t Spreader::cost_on(size_t gpu, const Weights& weights) {
  const Room& room = room_on(gpu);
  int64_t cost = 0;
  for (const auto& [key, weight] : weights) {
    const bool free = room.taken.contains(key) || (is_tight_ && !room.shared.empty() &&
                                                   room.shared.contains(weight->identity()));
    cost += free ? 0 : weight->bytes;
  }
  return cost;
}

bool Spreader::has_room(size_t gpu, const Weights& weights) {
  return cost_on(gpu, weights) <= std::max<int64_t>(room_on(gpu).left, 0);
}

void Spreader::take(size_t gpu, const Weights& weights) {
  if (gpu > 0) take(0, passed_among(weights));
  room_on(gpu).left -= cost_on(gpu, weights);
  for (const auto& weight : weights) room_on(gpu).taken.insert(weight.first);
}

std::optional<size_t> Spreader::first_with_room(size_t from, const Weights& weights,
                                                int64_t repacking) {
  if (!has_room(0, passed_among(weights))) return {};
  for (size_t gpu = from; gpu < gpus_.size(); ++gpu) {
    const int64_t cost = cost_on(gpu, weights);
    Room& room = room_on(gpu);
    const int64_t beside = cost == 0 ? 0 : std::max(room.repacking, repacking);
    if (cost > 0 && cost + std::max<int64_t>(beside - room.headroom, 0) > room.left) continue;
    room.repacking = std::max(room.repacking, beside);
    take(gpu, weights);
    return gpu;
  }
  return {};
}

int64_t Spreader::spread(std::span<PlacedNode> nodes,
                         std::span<const std::vector<NodeWeight>> weights) {
  const auto gather = [&](std::span<const size_t> members, Weights& into) {
    for (const size_t member : members) {
      for (const NodeWeight& weight : weights[member])
        into[{weight.name, weight.bytes, weight.passed}] = &weight;
    }
  };
  std::vector<std::vector<size_t>> groups = form_groups(nodes);
  // Compiled partitions choose first, as other nodes can make way for them.
  std::ranges::stable_partition(
      groups, [&](const auto& group) { return !group.empty() && nodes[group.front()].alone; });
  Weights all;
  for (const std::vector<size_t>& group : groups) gather(group, all);
  is_tight_ = is_tight_ || 2 * cost_on(0, all) > room_on(0).left;
  // The first GPU must not fill up before later ones' nodes have their share of it.
  if (const Weights passed = passed_among(all); gpus_.size() > 1 && has_room(0, passed))
    take(0, passed);

  std::map<std::string, int64_t> repacked = repacked_bytes(nodes, weights);
  Weights left_over;
  size_t current = 0;
  for (const std::vector<size_t>& group : groups) {
    if (group.empty()) continue;
    Weights own;
    gather(group, own);
    const std::vector<std::string>& inputs = nodes[group.front()].device_inputs;
    std::optional<size_t> gpu =
        first_with_room(current, own, inputs.empty() ? 0 : repacked[inputs[0]]);
    if (gpu) {
      current = *gpu;
    } else if (nodes[group.front()].needs_gpu) {
      // It gets the GPU that comes closest.
      gpu = std::min(current, gpus_.size() - 1);
      for (size_t other = *gpu + 1; other < gpus_.size(); ++other) {
        if (room_on(other).left > room_on(*gpu).left) gpu = other;
      }
      take(*gpu, own);
      current = std::max(current, *gpu);
    } else {
      gather(group, left_over);
      // One giant, such as a table of embeddings, need not take the nodes after it along.
      if (current < gpus_.size() && cost_on(current, own) <= room_on(current).whole)
        current = gpus_.size();
    }
    for (const size_t member : group) {
      nodes[member].gpu = gpu.value_or(0);
      if (gpu) continue;
      nodes[member].place = PlacedNode::Place::Cpu;
      nodes[member].reason = "the model's weights do not fit in GPU memory";
    }
  }
  int64_t bytes = 0;
  for (const auto& weight : left_over) bytes += weight.second->bytes;
  return bytes;
}

}  // namespace fuselage::ep
