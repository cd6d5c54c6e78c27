#include "ep/capability.h"

#include <optional>
#include <unordered_map>

#include "base/error.h"
#include "ep/control_flow.h"
#include "ep/graph_reader.h"
#include "ep/partition.h"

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
    auto inputs = get_all<OrtValueInfo>(api().Node_GetNumImplicitInputs,
                                        api().Node_GetImplicitInputs, nodes[i]);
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

}  // namespace

std::vector<DeclinedNode> claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* support,
                                      const std::set<std::string>& cpu_nodes) {
  const std::vector<const OrtNode*> nodes = nodes_of(graph);
  std::vector<PartitionNode> dependencies = dependencies_of(nodes);
  std::vector<DeclinedNode> declined;
  GraphReader reader;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (is_assigned(nodes[i])) continue;
    onnx::Node node = reader.read_signature(nodes[i]);
    std::optional<std::string> reason;
    if (cpu_nodes.contains(node.name)) {
      reason = "it is listed in forceCpuNodeNames";
    } else if (is_control_flow(node)) {
      reason = claim_control_flow(nodes[i], support);
    } else {
      reason = reason_not_to_compile(nodes[i], node);
      dependencies[i].claimed = !reason;
    }
    if (reason) declined.push_back({node.name, node.op, *reason});
  }
  const OrtNodeFusionOptions fusion{.ort_version_supported = ORT_API_VERSION,
                                    .drop_constant_initializers = true};
  for (const std::vector<size_t>& members : partition(dependencies)) {
    std::vector<const OrtNode*> group;
    group.reserve(members.size());
    for (const size_t member : members) group.push_back(nodes[member]);
    check(ep_api().EpGraphSupportInfo_AddNodesToFuse(support, group.data(), group.size(), &fusion));
  }
  return declined;
}

std::string graph_key(const OrtGraph* graph) {
  std::string key = get<const char*>(api().Graph_GetName, graph);
  for (const OrtValueInfo* output :
       get_all<OrtValueInfo>(api().Graph_GetNumOutputs, api().Graph_GetOutputs, graph)) {
    key += '\n' + name_of(output);
  }
  if (const auto* parent = get<const OrtNode*>(api().Graph_GetParentNode, graph)) {
    for (const OrtValueInfo* output : outputs_of(parent)) key += '\t' + name_of(output);
  }
  return key;
}

}  // namespace fuselage::ep
