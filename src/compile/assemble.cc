#include "compile/assemble.h"

#include <algorithm>
#include <map>

#include "compile/slots.h"
#include "kernels/variants.h"

namespace fuselage {
namespace {

constexpr int64_t kUniformAlignment = 256;

bool is_plain_copy(const Cluster& cluster, const MemoryMap& memory) {
  const Node& node = *cluster.root;
  if (node.kind != Node::Kind::Map) return false;
  const Expr body = memory.resolve(node.operands[0].body);
  return body->op == Op::Fetch && body->node->kind == Node::Kind::Input &&
         body->node->dtype == node.dtype && body->args[1].is_true() &&
         body->args[0].same_as(memory.address(node, coordinates(node.shape)));
}

class Assembler {
 public:
  Assembler(const onnx::Trace& trace, const ComputedOutputs& outputs, const Schedule& schedule,
            const Hash& recipe)
      : memory_(schedule.memory),
        recipe_(recipe),
        sizes_(*trace.env),
        plan_{.probes = trace.probes,
              .origins = trace.origins,
              .end = trace.end,
              .last = trace.last,
              .kept = trace.kept} {
    for (const auto& [value, output, tensor, from_sizes, declared] : trace.results) {
      plan_.outputs.push_back({value, output, declared.dtype(), sizes_.add(declared.shape())});
      if (from_sizes) plan_.outputs.back().from_sizes = sizes_.add(*from_sizes);
    }
    for (const auto& [node, index] : outputs) resources_[node] = {Resource::Kind::Output, index};
    for (const Cluster& cluster : schedule.clusters) {
      if (cluster.root->base != nullptr) updater_[cluster.root->base] = cluster.root;
      for (const Node* update : cluster.updates) updater_[update->base] = update;
    }
  }

  void start_wave() { wave_start_ = next_step(); }
  void start_cluster() { first_variant_ = next_step(); }

  void add(const Cluster& cluster, Shader shader) {
    const bool setup = is_setup(cluster, shader);
    if (setup) hoisted_.insert(cluster.output);
    Step step{.name = std::move(shader.name),
              .shader = add_source(shader),
              .parameters = sizes_.add(shader.parameters),
              .workgroups = sizes_.add(shader.groups),
              .when = sizes_.add(shader.when * cluster.when),
              .work = sizes_.add(shader.work),
              .turns = sizes_.add(shader.turns),
              .repeats = !shader.turns.is(1),
              .divisible = shader.divisible,
              .matrix_units = shader.matrix_units,
              .plain_copy = is_plain_copy(cluster, memory_),
              .origins = cluster.origins};
    for (const ShaderBinding& binding : shader.bindings) {
      Resource resource = resource_of(home(binding.node));
      resource.page = binding.page;
      if (resource.kind == Resource::Kind::Input || resource.kind == Resource::Kind::Output)
        resource.caller = caller_position(resource);
      if (resource.kind == Resource::Kind::Constant)
        plan_.constants[resource.index].resident |= !setup;
      step.bindings.push_back(resource);
    }
    if (shader.uniform_parameters) step.uniform_offset = setup ? 0 : plan_.uniform_bytes;
    if (setup) {
      plan_.constants[resources_.at(cluster.output).index].setup = std::move(step);
      return;
    }
    if (shader.uniform_parameters)
      plan_.uniform_bytes +=
          static_cast<int64_t>(gpu::round_up(4 * step.parameters.size(), kUniformAlignment));
    follow_data(shader, step);
    plan_.steps.push_back(std::move(step));
  }

  Plan finish() {
    const std::vector<int> slots = assign_slots(lifetimes_);
    for (size_t tensor = 0; tensor < slots.size(); ++tensor) {
      plan_.slots.resize(std::max<size_t>(plan_.slots.size(), slots[tensor] + 1));
      std::vector<Size>& sizes = plan_.slots[slots[tensor]];
      if (std::ranges::count(sizes, working_bytes_[tensor]) == 0)
        sizes.push_back(working_bytes_[tensor]);
    }
    for (Step& step : plan_.steps) {
      for (Resource& resource : step.bindings) {
        if (resource.kind == Resource::Kind::Slot) resource.index = slots[resource.index];
      }
    }
    plan_.sizes = sizes_.finish();
    return std::move(plan_);
  }

 private:
  // A map that a kernel updates in place lives where that kernel's result does.
  const Node* home(const Node* node) const {
    const auto found = updater_.find(node);
    return found == updater_.end() ? node : found->second;
  }

  // Whether it can run once and for all. One that checks indices must fail every run instead.
  bool is_setup(const Cluster& cluster, const Shader& shader) const {
    return cluster.output->constant && shader.turns.is(1) &&
           std::ranges::all_of(shader.bindings, [&](const ShaderBinding& binding) {
             return binding.node != nullptr &&
                    (binding.writes || binding.node->kind == Node::Kind::Constant ||
                     hoisted_.contains(binding.node));
           });
  }

  int add_source(Shader& shader) {
    // NVIDIA's driver takes a matrix operation for one instruction, and unrolls such loops eight
    // times. That compiles several times slower, and also runs slower.
    gpu::PipelineSource source{.wgsl = std::move(shader.wgsl), .rolled = shader.matrix_units};
    for (const ShaderBinding& binding : shader.bindings)
      source.accesses.push_back(binding.writes ? gpu::Access::Write : gpu::Access::Read);
    if (shader.uniform_parameters) {
      source.accesses.push_back(gpu::Access::Uniform);
    } else {
      source.immediate_bytes = static_cast<uint32_t>(4 * shader.parameters.size());
    }
    // The text declares all the rest.
    const auto [known, added] =
        sources_.try_emplace(hash_of(std::as_bytes(std::span(source.wgsl))), plan_.shaders.size());
    if (added) plan_.shaders.push_back(std::move(source));
    return known->second;
  }

  // Until `finish`, each working tensor is a slot of its own.
  Resource resource_of(const Node* node) {
    if (node == nullptr) {
      plan_.reports_faults = true;
      return {Resource::Kind::Fault, 0};
    }
    if (const auto found = resources_.find(node); found != resources_.end()) return found->second;
    if (node->kind == Node::Kind::Input) return {Resource::Kind::Input, node->input};
    const Dim bytes = bytes_of(*node);
    if (hoisted_.contains(node) || node->kind == Node::Kind::Constant) {
      plan_.constants.push_back(constant_for(*node, bytes.hint()));
      return resources_[node] = {Resource::Kind::Constant,
                                 static_cast<int>(plan_.constants.size()) - 1};
    }
    // From the start of its wave, since a buffer that two of those shared would keep them apart.
    lifetimes_.push_back({wave_start_, next_step(), bytes.typical()});
    working_bytes_.push_back(sizes_.add(bytes));
    if (const Variants* variants = as<Variants>(*node); variants != nullptr && variants->scratch)
      working_bytes_.back() = sizes_.apply(SizeFunction::Multiply, working_bytes_.back(),
                                           sizes_.add(variants->when_any()));
    return resources_[node] = {Resource::Kind::Slot, static_cast<int>(lifetimes_.size()) - 1};
  }

  PlanConstant constant_for(const Node& node, int64_t bytes) const {
    PlanConstant constant{node.weight.value_or(node.hash), bytes, node.weight};
    if (node.kind != Node::Kind::Constant) {
      constant.key.add(recipe_);
      for (const int axis : memory_.order(node)) constant.key.add(axis);
    } else if (!node.weight) {
      constant.table.resize(bytes);
      node.reader(0, constant.table);
    }
    return constant;
  }

  int caller_position(const Resource& resource) {
    const auto [entry, added] =
        callers_.try_emplace({resource.kind, resource.index}, callers_.size());
    if (added) plan_.callers.push_back(resource);
    return entry->second;
  }

  int next_step() const { return static_cast<int>(plan_.steps.size()); }

  void follow_data(const Shader& shader, Step& step) {
    std::set<int> after;
    for (size_t i = 0; i < shader.bindings.size(); ++i) {
      const Node* tensor = home(shader.bindings[i].node);
      if (step.bindings[i].kind == Resource::Kind::Slot)
        lifetimes_[step.bindings[i].index].last = next_step();
      std::vector<int>& writers = writers_[tensor];
      after.insert(writers.begin(), std::ranges::lower_bound(writers, first_variant_));
      if (shader.bindings[i].writes && tensor != nullptr) writers.push_back(next_step());
    }
    step.after.assign(after.begin(), after.end());
  }

  const MemoryMap& memory_;
  Hash recipe_;
  SizeTableBuilder sizes_;
  Plan plan_;
  HashMap<int> sources_;
  std::unordered_map<const Node*, Resource> resources_;
  std::unordered_map<const Node*, const Node*> updater_;
  std::unordered_map<const Node*, std::vector<int>> writers_;
  int wave_start_ = 0;
  int first_variant_ = 0;
  NodeSet hoisted_;
  std::map<std::pair<Resource::Kind, int>, int> callers_;
  std::vector<Lifetime> lifetimes_;
  std::vector<Size> working_bytes_;
};

}  // namespace

Dim bytes_of(const Node& node) { return ceil_div(product(node.shape) * bit_width(node.dtype), 8); }

Plan assemble(const onnx::Trace& trace, const ComputedOutputs& outputs, const Schedule& schedule,
              std::vector<std::vector<Shader>> shaders, std::span<const Wave> waves,
              const Hash& recipe) {
  Assembler assembler(trace, outputs, schedule, recipe);
  for (const Wave& wave : waves) {
    assembler.start_wave();
    for (const size_t at : wave) {
      assembler.start_cluster();
      for (Shader& shader : shaders[at]) assembler.add(schedule.clusters[at], std::move(shader));
    }
  }
  return assembler.finish();
}

}  // namespace fuselage
