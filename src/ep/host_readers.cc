#include "ep/host_readers.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace fuselage::ep {
namespace {

using Placed = PlacedNode::Place;

constexpr const char* kNoCopies = "ONNX Runtime adds no copies to a .ort model";

class HostReaders {
 public:
  HostReaders(std::span<PlacedNode> nodes, const std::set<std::string>& graph_outputs)
      : nodes_(nodes), graph_outputs_(graph_outputs) {
    for (PlacedNode& node : nodes) {
      for (const std::string& output : node.outputs) producers_[output] = &node;
      read_on_host_.insert(node.host_inputs.begin(), node.host_inputs.end());
      if (node.place == Placed::Cpu) note_reads(node);
    }
  }

  std::set<std::string> serve(MissingCopies missing) {
    do {
      moved_ = false;
      settle_overridable();
      if (missing.between_nodes) settle_nodes();
      if (missing.of_outputs) settle_outputs();
      if (missing.beside_optional) move_outputs("its branch also returns an optional");
    } while (moved_);
    std::set<std::string> on_host;
    if (missing.of_outputs) on_host = graph_outputs_;
    if (missing.between_nodes && a_partition_feeds_the_host()) {
      // Any of these may inherit the memory of another that has died.
      for (const auto& [value, producer] : producers_) {
        if (!graph_outputs_.contains(value)) on_host.insert(value);
      }
    }
    return on_host;
  }

 private:
  void note_reads(const PlacedNode& node) {
    read_on_host_.insert(node.device_inputs.begin(), node.device_inputs.end());
    read_on_host_.insert(node.compiled_inputs.begin(), node.compiled_inputs.end());
  }

  void move_to_cpu(PlacedNode& node, std::string reason) {
    if (node.place == Placed::Cpu) return;
    node.place = Placed::Cpu;
    node.reason = std::move(reason);
    note_reads(node);
    moved_ = true;
  }

  bool is_from_partition(const std::string& value) const {
    const auto producer = producers_.find(value);
    return producer != producers_.end() && producer->second->place == Placed::Partition;
  }

  bool a_partition_feeds_the_host() const {
    return std::ranges::any_of(read_on_host_,
                               [&](const std::string& value) { return is_from_partition(value); });
  }

  void settle_overridable() {
    for (PlacedNode& node : nodes_) {
      for (const std::string& input : node.overridable) {
        if (read_on_host_.contains(input))
          move_to_cpu(
              node,
              fmt::format("the overridable initializer \"{}\" is also read on the CPU", input));
      }
    }
  }

  void settle_nodes() {
    const bool host_memory = a_partition_feeds_the_host();
    for (PlacedNode& node : nodes_) {
      const auto refuse_if_shared = [&](const std::string& value) {
        if (!read_on_host_.contains(value)) return;
        move_to_cpu(node, fmt::format("\"{}\" is also read on the CPU, and {}", value, kNoCopies));
      };
      for (const std::string& input : node.device_inputs) {
        const auto producer = producers_.find(input);
        if (producer == producers_.end()) {
          refuse_if_shared(input);
        } else if (node.place == Placed::Kernel && producer->second->place == Placed::Cpu) {
          move_to_cpu(node, fmt::format("\"{}\" is made on the CPU, and {}", input, kNoCopies));
        }
      }
      for (const std::string& output : node.outputs) {
        if (node.place == Placed::Kernel || graph_outputs_.contains(output))
          refuse_if_shared(output);
      }
      if (host_memory && node.place == Placed::Kernel)
        move_to_cpu(node, "this graph of a .ort model passes its tensors in host memory");
    }
  }

  // The operator takes all the outputs to lie where the first does.
  void settle_outputs() {
    if (std::ranges::all_of(graph_outputs_, [&](const std::string& value) {
          return is_from_partition(value) && !read_on_host_.contains(value);
        })) {
      return;
    }
    move_outputs("the outputs of a generation operator's subgraph must all come from one provider");
  }

  void move_outputs(const std::string& reason) {
    for (const std::string& value : graph_outputs_) {
      if (const auto producer = producers_.find(value); producer != producers_.end())
        move_to_cpu(*producer->second, reason);
    }
  }

  std::span<PlacedNode> nodes_;
  const std::set<std::string>& graph_outputs_;
  std::map<std::string, PlacedNode*> producers_;
  std::set<std::string> read_on_host_;
  bool moved_ = false;
};

}  // namespace

std::set<std::string> serve_host_readers(std::span<PlacedNode> nodes,
                                         const std::set<std::string>& graph_outputs,
                                         MissingCopies missing) {
  return HostReaders(nodes, graph_outputs).serve(missing);
}

}  // namespace fuselage::ep
