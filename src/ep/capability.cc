#include "ep/capability.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "base/error.h"
#include "ep/context_node.h"
#include "ep/control_flow.h"
#include "ep/graph_reader.h"
#include "ep/host_readers.h"
#include "ep/partition.h"
#include "onnx/updated_inputs.h"

namespace fuselage::ep {
namespace {

bool is_assigned(const OrtNode* node) {
  const auto* provider = get<const char*>(api().Node_GetEpName, node);
  return provider && *provider;
}

std::optional<std::string> reason_not_to_compile(const OrtNode* node, onnx::Node& copy) {
  try {
    GraphReader::read_attributes(node, copy);
    return onnx::reason_to_decline(copy);
  } catch (const Error& error) {
    return error.what();
  }
}

std::vector<PartitionNode> dependencies_of(const std::vector<const OrtNode*>& nodes) {
  std::vector<PartitionNode> dependencies(nodes.size());
  std::unordered_map<std::string, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    // A subgraph's use of an outer value is a dependency too.
    auto inputs = implicit_inputs_of(nodes[i]);
    for (const OrtValueInfo* input : inputs_of(nodes[i])) inputs.push_back(input);
    for (const OrtValueInfo* input : inputs) {
      const auto producer = producers.find(name_of(input));
      if (producer != producers.end()) dependencies[i].producers.push_back(producer->second);
    }
    for (const OrtValueInfo* output : outputs_of(nodes[i])) {
      if (std::string name = name_of(output); !name.empty()) producers[std::move(name)] = i;
    }
  }
  return dependencies;
}

std::string parent_operator(const OrtGraph* graph) {
  const auto* parent = get<const OrtNode*>(api().Graph_GetParentNode, graph);
  return parent ? get<const char*>(api().Node_GetOperatorType, parent) : "";
}

bool is_generation(std::string_view op) {
  return op == "BeamSearch" || op == "GreedySearch" || op == "Sampling" ||
         op == "WhisperBeamSearch";
}

MissingCopies missing_copies(const OrtGraph* graph) {
  const auto* parent = get<const OrtNode*>(api().Graph_GetParentNode, graph);
  const std::string op = parent_operator(graph);
  // ONNX requires a graph to have a name, and the .ort format has no place for one.
  return {.between_nodes = *get<const char*>(api().Graph_GetName, graph) == '\0',
          .of_outputs = is_generation(op),
          .beside_optional = op == "If" && std::ranges::any_of(outputs_of(parent), is_optional)};
}

std::set<std::string> output_names(const OrtGraph* graph) {
  std::set<std::string> names;
  for (const OrtValueInfo* output : outputs_of(graph)) {
    names.insert(name_of(output));
  }
  return names;
}

// In a .ort model, a Loop or Scan goes on feeding its body an outer weight that has been dropped.
bool must_keep_constants(const OrtGraph* graph) {
  const std::string parent = parent_operator(graph);
  if (!missing_copies(graph).between_nodes || parent.empty() || parent == "If") return false;
  return std::ranges::any_of(nodes_of(graph), [](const OrtNode* node) {
    return std::ranges::any_of(inputs_of(node), [](const OrtValueInfo* input) {
      return input && get<bool>(api().ValueInfo_IsFromOuterScope, input) && is_constant(input);
    });
  });
}

// A function, such as SequenceMap, is expanded after partitioning, and its subgraph offered again.
bool will_be_expanded(const std::string& parent) {
  return !parent.empty() && !is_control_flow({.op = parent}) && !is_generation(parent);
}

bool holds_a_partition(const OrtNode* node) {
  if (std::string_view(get<const char*>(api().Node_GetDomain, node)) == kEpName) return true;
  std::vector<const OrtGraph*> subgraphs(get<size_t>(api().Node_GetNumSubgraphs, node));
  if (subgraphs.empty()) return false;
  check(api().Node_GetSubgraphs(node, subgraphs.data(), subgraphs.size(), nullptr));
  return std::ranges::any_of(subgraphs, [](const OrtGraph* subgraph) {
    return std::ranges::any_of(nodes_of(subgraph), holds_a_partition);
  });
}

// Decides where each node of one graph can run, taken alone.
class Placer {
 public:
  Placer(const OrtGraph* graph, OrtEpGraphSupportInfo* support, const Options& options,
         SuppliedWeights& supplied)
      : parent_(parent_operator(graph)),
        keeps_constants_(must_keep_constants(graph)),
        support_(support),
        options_(options),
        supplied_(supplied) {}

  bool keeps_constants() const { return keeps_constants_; }

  PlacedNode place(const OrtNode* node) {
    onnx::Node copy = reader_.read_signature(node);
    const std::vector<const OrtValueInfo*> inputs = inputs_of(node);
    // SuppliedWeights fetches a device's tensor with such a copy.
    const bool kernel = is_control_flow(copy) ||
                        (copy.op == "MemcpyToHost" && supplied_.has(name_of(inputs.at(0))));
    PlacedNode placed;
    if (!is_assigned(node)) {
      placed.reason = reason_to_decline(node, copy, kernel).value_or("");
      if (placed.reason.empty())
        placed.place = kernel ? PlacedNode::Place::Kernel : PlacedNode::Place::Partition;
    }
    placed.alone = is_context_node(node);
    placed.needs_gpu = placed.alone || onnx::updates_inputs(copy);
    placed.keeps_constants = placed.alone && ep::keeps_constants(node);
    const bool drops_constants = placed.place == PlacedNode::Place::Partition &&
                                 !keeps_constants_ && !placed.keeps_constants;
    const size_t host_inputs = kernel ? count_host_inputs(copy) : 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!copy.has_input(i)) continue;
      const bool compiled = copy.inputs[i].constant && drops_constants;
      (i < host_inputs ? placed.host_inputs
       : compiled      ? placed.compiled_inputs
                       : placed.device_inputs)
          .push_back(name_of(inputs[i]));
      if (i >= host_inputs && is_overridable(inputs[i]))
        placed.overridable.push_back(name_of(inputs[i]));
    }
    for (const OrtValueInfo* output : outputs_of(node)) {
      if (std::string name = name_of(output); !name.empty())
        placed.outputs.push_back(std::move(name));
    }
    return placed;
  }

 private:
  std::optional<std::string> reason_to_decline(const OrtNode* node, onnx::Node& copy, bool kernel) {
    if (is_context_node(node)) return std::nullopt;
    if (options_.cpu_nodes.contains(copy.name)) return "it is listed in forceCpuNodeNames";
    if (will_be_expanded(parent_)) return fmt::format("it is in a subgraph of {}", parent_);
    if (auto reason =
            kernel ? reason_for_no_kernel(node, support_) : reason_not_to_compile(node, copy)) {
      return reason;
    }
    const std::vector<const OrtValueInfo*> inputs = inputs_of(node);
    for (size_t i = kernel ? count_host_inputs(copy) : 0; i < inputs.size(); ++i) {
      if (!copy.has_input(i)) continue;
      if (auto reason = supplied_.why_unusable(name_of(inputs[i]), copy.inputs[i].dtype,
                                               copy.inputs[i].constant && !kernel)) {
        return reason;
      }
    }
    return std::nullopt;
  }

  const std::string parent_;
  const bool keeps_constants_;
  OrtEpGraphSupportInfo* support_;
  const Options& options_;
  SuppliedWeights& supplied_;
  GraphReader reader_;
};

void fuse_partitions(const std::vector<const OrtNode*>& nodes, std::span<const PlacedNode> placed,
                     bool keep_constants, OrtEpGraphSupportInfo* support) {
  std::vector<PartitionNode> dependencies = dependencies_of(nodes);
  const auto fuse = [&](std::span<const size_t> members, bool keep) {
    const OrtNodeFusionOptions fusion{.ort_version_supported = kApiVersion,
                                      .drop_constant_initializers = !keep};
    std::vector<const OrtNode*> group;
    group.reserve(members.size());
    for (const size_t member : members) group.push_back(nodes[member]);
    check(ep_api().EpGraphSupportInfo_AddNodesToFuse(support, group.data(), group.size(), &fusion));
  };
  std::set<size_t> gpus;
  for (size_t i = 0; i < nodes.size(); ++i) {
    gpus.insert(placed[i].gpu);
    if (placed[i].alone && placed[i].place == PlacedNode::Place::Partition)
      fuse({&i, 1}, placed[i].keeps_constants);
  }
  // No path leads from a later GPU to an earlier one, so each can be grouped by itself.
  for (const size_t gpu : gpus) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      dependencies[i].claimed = placed[i].place == PlacedNode::Place::Partition &&
                                !placed[i].alone && placed[i].gpu == gpu;
    }
    for (const std::vector<size_t>& members : partition(dependencies))
      fuse(members, keep_constants);
  }
}

}  // namespace

Claim claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* support, const Options& options,
                  SuppliedWeights& supplied, Spreader& spreader) {
  const std::vector<const OrtNode*> nodes = nodes_of(graph);
  // Inner graphs are offered first, and do not tell what lies above their parent. So this is found
  // too late to avoid, and only Compile can fail a session.
  if (const std::string parent = parent_operator(graph); will_be_expanded(parent)) {
    if (const auto node = std::ranges::find_if(nodes, holds_a_partition); node != nodes.end()) {
      check(ep_api().EpGraphSupportInfo_AddNodesToFuse(support, &*node, 1, nullptr));
      return {.refusal = fmt::format("ONNX Runtime cannot expand a {} whose body has control flow "
                                     "with nodes on the GPU; expand it first, by saving the model "
                                     "from a CPU session with optimized_model_filepath",
                                     parent)};
    }
  }
  Placer placer(graph, support, options, supplied);
  std::vector<PlacedNode> placed;
  placed.reserve(nodes.size());
  WeightReader reader(graph, supplied);
  std::vector<std::vector<NodeWeight>> weights;
  for (const OrtNode* node : nodes) {
    placed.push_back(placer.place(node));
    weights.push_back(weights_of(node, reader));
  }
  Claim claim{.bytes_without_room = spreader.spread(placed, weights)};
  // ONNX Runtime writes EPContext nodes into the main graph only. A subgraph's weights have been
  // given their room all the same, since they will need it.
  if (options.context.write && !parent_operator(graph).empty()) {
    for (PlacedNode& node : placed) {
      if (std::exchange(node.place, PlacedNode::Place::Cpu) != PlacedNode::Place::Cpu)
        node.reason = "a subgraph is compiled when the compiled model is loaded";
    }
  }
  if (options.context.write && missing_copies(graph).between_nodes)
    claim.refusal =
        "ONNX Runtime cannot write a compiled model from a .ort file; use the .onnx one";
  claim.host_values = serve_host_readers(placed, output_names(graph), missing_copies(graph));
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : placed[i].outputs) {
      if (placed[i].gpu > 0) claim.later_gpus[output] = placed[i].gpu;
    }
    const auto id = get<size_t>(api().Node_GetId, nodes[i]);
    if (is_assigned(nodes[i])) claim.taken.insert(id);
    if (placed[i].place == PlacedNode::Place::Kernel)
      check(ep_api().EpGraphSupportInfo_AddSingleNode(support, nodes[i]));
    if (placed[i].reason.empty()) continue;
    claim.declined.push_back({id, get<const char*>(api().Node_GetName, nodes[i]),
                              get<const char*>(api().Node_GetOperatorType, nodes[i]),
                              placed[i].reason});
  }
  fuse_partitions(nodes, placed, placer.keeps_constants(), support);
  return claim;
}

std::string graph_key(const OrtGraph* graph) {
  std::string key = get<const char*>(api().Graph_GetName, graph);
  for (const OrtValueInfo* output : outputs_of(graph)) {
    key += '\n' + name_of(output);
  }
  if (const auto* parent = get<const OrtNode*>(api().Graph_GetParentNode, graph)) {
    for (const OrtValueInfo* output : outputs_of(parent)) key += '\t' + name_of(output);
  }
  return key;
}

}  // namespace fuselage::ep
