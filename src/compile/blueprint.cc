#include "compile/blueprint.h"

#include <algorithm>
#include <bit>

#include "kernels/variants.h"

namespace fuselage {
namespace {

class Draughtsman {
 public:
  explicit Draughtsman(const MemoryMap& memory) : memory_(memory) {}

  Blueprint draw(const Cluster& cluster) {
    std::vector<const Node*> own = {cluster.root, cluster.output};
    own.insert(own.end(), cluster.updates.begin(), cluster.updates.end());
    key_.add(own.size());
    for (const Node* node : own) add_tensor(*node);
    for (const Node* node : own) add_work(*node);
    return {complete_ ? std::optional(key_) : std::nullopt, std::move(nodes_), std::move(origins_)};
  }

 private:
  void add_sizes(std::span<const Dim> sizes) {
    key_.add(sizes.size());
    for (const Dim& size : sizes) key_.add(size.hash());
  }

  // Gives whether it is new.
  bool add_tensor(const Node& node) {
    const auto known = std::ranges::find(nodes_, &node);
    key_.add(known - nodes_.begin());
    if (known != nodes_.end()) return false;
    nodes_.push_back(&node);
    key_.add(static_cast<uint64_t>(node.dtype)).add(node.constant).add(memory_.is_stored(node));
    add_sizes(node.shape);
    for (const int axis : memory_.order(node)) key_.add(axis);
    return true;
  }

  void add_work(const Node& node) {
    key_.add(static_cast<uint64_t>(node.kind)).add(node.operands.size());
    key_.add(node.base != nullptr);
    for (const Operand& operand : node.operands) {
      add_sizes(operand.extents);
      add_expression(operand.body);
    }
    if (const Variants* several = as<Variants>(node)) {
      key_.add(several->variants.size());
      for (const auto& [when, variant, finish] : several->variants) {
        key_.add(when.hash()).add(finish.has_value());
        if (finish) add_expression(finish->body);
        add_tensor(*variant);
        add_work(*variant);
      }
    } else if (const Kernel* kernel = as<Kernel>(node)) {
      const std::optional<Hash> settings = kernel->settings();
      complete_ &= settings.has_value();
      key_.add(settings.value_or(Hash()));
    }
  }

  int64_t position_of_origin(int64_t origin) {
    const int64_t position = std::ranges::find(origins_, origin) - origins_.begin();
    if (position == std::ssize(origins_)) origins_.push_back(origin);
    return position;
  }

  void add_expression(const Expr& expr) {
    const auto [entry, added] = expressions_.try_emplace(expr->hash, expressions_.size());
    key_.add(entry->second);
    if (!added) return;
    key_.add(static_cast<uint64_t>(expr->op)).add(static_cast<uint64_t>(expr.type()));
    key_.add(expr->op == Op::Check ? position_of_origin(expr->integer) : expr->integer);
    key_.add(std::bit_cast<uint64_t>(expr->real)).add(expr->args.size());
    key_.add(expr->function != nullptr ? expr->function->name : "");
    for (const std::optional<Dim>& bound : {expr->lowest, expr->highest})
      key_.add(bound ? bound->hash() : Hash());
    add_sizes(expr->dims);
    for (const Expr& arg : expr->args) add_expression(arg);
    if (const Node* node = expr->node; node && add_tensor(*node) && !memory_.is_stored(*node))
      add_work(*node);
  }

  const MemoryMap& memory_;
  Hash key_;
  bool complete_ = true;
  std::vector<const Node*> nodes_;
  std::vector<int64_t> origins_;
  HashMap<size_t> expressions_;
};

}  // namespace

Blueprint blueprint_of(const Cluster& cluster, const MemoryMap& memory) {
  return Draughtsman(memory).draw(cluster);
}

std::vector<Shader> rebound(std::vector<Shader> shaders, const Blueprint& model,
                            const Blueprint& own) {
  for (Shader& shader : shaders) {
    for (ShaderBinding& binding : shader.bindings) {
      if (binding.node != nullptr)
        binding.node =
            own.nodes.at(std::ranges::find(model.nodes, binding.node) - model.nodes.begin());
    }
    for (const size_t at : shader.origin_parameters) {
      Dim& origin = shader.parameters[at];
      origin =
          own.origins.at(std::ranges::find(model.origins, origin.hint()) - model.origins.begin());
    }
  }
  return shaders;
}

}  // namespace fuselage
