#include "plan/plan.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>

#include "base/parallel.h"
#include "passes/passes.h"

namespace fuselage {
namespace {

constexpr int64_t kUniformAlignment = 256;

Dim symbolic_bytes(const Node& node) {
  return ceil_div(product(node.shape) * bit_width(node.dtype), 8);
}

void require_fits(const Node& node, const Target& target, bool stored) {
  const Dim elements = product(node.shape);
  if (stored && elements > target.max_buffer_bytes * 8 / bit_width(node.dtype) - 32) {
    fail(ErrorKind::OutOfMemory,
         "a tensor of shape {} needs {} bytes; the device's limit for a buffer is {}",
         text_of(node.shape), symbolic_bytes(node).hint(), target.max_buffer_bytes);
  }
  if (elements > kMaxElements) {
    fail(ErrorKind::InvalidArgument, "a tensor of shape {} has more than the limit of {} elements",
         text_of(node.shape), kMaxElements);
  }
}

class Planner {
 public:
  Planner(onnx::Trace& trace, const onnx::Tracer& tracer)
      : trace_(trace), graph_(trace.graph), tracer_(tracer) {}

  Plan build(bool fusion, std::string* graph_text) {
    plan_.env = trace_.env;
    plan_.probes = trace_.probes;
    plan_.end = trace_.end;
    collect_outputs();
    if (fusion) {
      recognize_attention(graph_, outputs_);
      recognize_row_norms(graph_, outputs_);
      merge_projections(graph_, outputs_);
    }
    for (const Value value : graph_.live_nodes(outputs_)) {
      naming(value->origin, [&] {
        require_fits(*value.node(), graph_.target(), value->kind == Node::Kind::Kernel);
      });
    }
    refine_primitives(graph_, outputs_);
    Schedule schedule = fuse(graph_, outputs_, fusion);
    if (fusion) absorb_updates(schedule, graph_.target());
    if (graph_text != nullptr) {
      for (const Value value : graph_.live_nodes(outputs_)) {
        *graph_text += (schedule.memory.is_stored(*value.node()) ? "stored " : "inline ") +
                       text_of(*value.node()) + "\n";
      }
    }
    std::vector<Shader> shaders = generate_shaders(schedule);
    for (const Group& group : schedule.groups) {
      if (group.root->base != nullptr) updater_[group.root->base] = group.root;
      for (const Node* update : group.updates) updater_[update->base] = update;
    }
    for (size_t at = 0; at < shaders.size(); ++at) {
      for (const ShaderBinding& binding : shaders[at].bindings) last_use_[home(binding.node)] = at;
    }
    for (size_t at = 0; at < shaders.size(); ++at)
      add_step(at, schedule.groups[at], std::move(shaders[at]), schedule.memory);
    sort_slots();
    return std::move(plan_);
  }

 private:
  void naming(int origin, const std::function<void()>& action) const {
    try {
      action();
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", tracer_.node_of(origin).label(), error.what());
    }
  }

  std::vector<Shader> generate_shaders(const Schedule& schedule) const {
    constexpr size_t kShadersPerThread = 8;
    constexpr size_t kMaxThreads = 8;
    const std::vector<Group>& groups = schedule.groups;
    for (const Group& group : groups)
      naming(group.root->origin, [&] { require_fits(*group.output, graph_.target(), true); });
    std::vector<Shader> shaders(groups.size());
    in_parallel(groups.size(), std::min(groups.size() / kShadersPerThread, kMaxThreads), [&] {
      // A map remembers what it has resolved, so each thread needs its own.
      return [&, memory = schedule.memory](size_t at) {
        naming(groups[at].root->origin,
               [&] { shaders[at] = generate_shader(groups[at], memory, graph_.target()); });
      };
    });
    return shaders;
  }

  void collect_outputs() {
    for (const auto& [value, tensor, from_sizes] : trace_.results) {
      const int index = static_cast<int>(plan_.outputs.size());
      plan_.outputs.push_back({value, tensor.dtype(), tensor.shape(), from_sizes});
      if (from_sizes || tensor.empty()) continue;
      // A kernel's own result may yet be replaced, and a copy of it fuses into its store anyway.
      const bool own = (tensor->kind == Node::Kind::Map || tensor->base != nullptr) &&
                       !tensor->constant && !places_.contains(tensor.node());
      graph_.set_origin(tensor->origin);
      outputs_.push_back(own ? tensor : graph_.private_copy(tensor));
      places_[outputs_.back().node()] = {Place::Kind::Output, index};
      naming(tensor->origin, [&] { require_fits(*tensor.node(), graph_.target(), true); });
    }
  }

  // A map that a kernel updates in place lives where that kernel's result does.
  const Node* home(const Node* node) const {
    const auto found = updater_.find(node);
    return found == updater_.end() ? node : found->second;
  }

  // The free slot that is nearest in size, preferring one that is large enough.
  int take_slot(const Dim& bytes) {
    auto best = free_slots_.lower_bound({bytes.hint(), 0});
    if (best == free_slots_.end() && best != free_slots_.begin()) --best;
    int slot = static_cast<int>(plan_.slots.size());
    if (best == free_slots_.end()) {
      plan_.slots.emplace_back();
    } else {
      slot = best->second;
      free_slots_.erase(best);
    }
    std::vector<Dim>& sizes = plan_.slots[slot];
    if (std::ranges::count(sizes, bytes.hash(), &Dim::hash) == 0) sizes.push_back(bytes);
    return slot;
  }

  int64_t slot_size(int slot) const {
    return std::ranges::max(plan_.slots[slot], {}, &Dim::hint).hint();
  }

  Place place_of(const Node* node, const MemoryMap& memory) {
    if (node == nullptr) {
      plan_.reports_faults = true;
      return {Place::Kind::Fault, 0};
    }
    if (const auto found = places_.find(node); found != places_.end()) return found->second;
    if (node->kind == Node::Kind::Input) return {Place::Kind::Input, node->input};
    if (!hoisted_.contains(node) && node->kind != Node::Kind::Constant) {
      return places_[node] = {Place::Kind::Slot, take_slot(symbolic_bytes(*node))};
    }
    Hash key = node->hash;
    for (const int axis : memory.order(*node)) key.add(axis);
    plan_.constants.push_back({key, symbolic_bytes(*node).hint(), node->reader});
    return places_[node] = {Place::Kind::Constant, static_cast<int>(plan_.constants.size()) - 1};
  }

  int caller_position(const Place& place) {
    const auto [entry, added] = callers_.try_emplace({place.kind, place.index}, callers_.size());
    if (added) plan_.callers.push_back(place);
    return entry->second;
  }

  // Whether it can run once and for all. One that checks indices must fail every run instead.
  bool is_setup(const Group& group, const Shader& shader) const {
    return group.output->constant &&
           std::ranges::all_of(shader.bindings, [&](const ShaderBinding& binding) {
             return binding.node != nullptr &&
                    (binding.writes || binding.node->kind == Node::Kind::Constant ||
                     hoisted_.contains(binding.node));
           });
  }

  static bool is_plain_copy(const Group& group, const MemoryMap& memory) {
    const Node& node = *group.root;
    if (node.kind != Node::Kind::Map) return false;
    const Expr body = memory.resolve(node.operands[0].body);
    return body->op == Op::Fetch && body->node->kind == Node::Kind::Input &&
           body->node->dtype == node.dtype && body->args[1].is_true() &&
           body->args[0].same_as(memory.address(node, coordinates(node.shape)));
  }

  void add_step(size_t at, const Group& group, Shader shader, const MemoryMap& memory) {
    const bool setup = is_setup(group, shader);
    if (setup) hoisted_.insert(group.output);
    Step step{std::move(shader.name),
              {std::move(shader.wgsl)},
              {},
              std::move(shader.parameters),
              -1,
              shader.groups,
              shader.matrix_units,
              group.origins,
              is_plain_copy(group, memory)};
    for (const ShaderBinding& binding : shader.bindings) {
      Place place = place_of(home(binding.node), memory);
      if (place.kind == Place::Kind::Input || place.kind == Place::Kind::Output)
        place.caller = caller_position(place);
      place.window = binding.window;
      if (place.kind == Place::Kind::Constant) plan_.constants[place.index].resident |= !setup;
      step.bindings.push_back(place);
      step.source.accesses.push_back(binding.writes ? gpu::Access::Write : gpu::Access::Read);
    }
    // NVIDIA's driver takes a matrix operation for one instruction, and unrolls such loops eight
    // times. That compiles several times slower, and also runs slower.
    step.source.rolled = shader.matrix_units;
    const auto parameter_bytes = static_cast<uint32_t>(4 * step.parameters.size());
    if (shader.uniform_parameters) {
      step.source.accesses.push_back(gpu::Access::Uniform);
      step.uniform_offset = setup ? 0 : plan_.uniform_bytes;
      if (!setup)
        plan_.uniform_bytes +=
            (parameter_bytes + kUniformAlignment - 1) / kUniformAlignment * kUniformAlignment;
    } else {
      step.source.immediate_bytes = parameter_bytes;
    }
    for (size_t i = 0; i < shader.bindings.size(); ++i) {
      const Place& place = step.bindings[i];
      if (place.kind == Place::Kind::Slot && last_use_.at(home(shader.bindings[i].node)) == at) {
        free_slots_.emplace(slot_size(place.index), place.index);
      }
    }
    if (setup) {
      plan_.constants[places_.at(group.output).index].setup = std::move(step);
    } else {
      plan_.steps.push_back(std::move(step));
    }
  }

  // Largest first, so that the plans of a program make good use of the same buffers.
  void sort_slots() {
    std::vector<int> order(plan_.slots.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int slot) { return slot_size(slot); });
    std::vector<int> rank(order.size());
    std::vector<std::vector<Dim>> sorted;
    for (const int slot : order) {
      rank[slot] = static_cast<int>(sorted.size());
      sorted.push_back(std::move(plan_.slots[slot]));
    }
    plan_.slots = std::move(sorted);
    for (Step& step : plan_.steps) {
      for (Place& place : step.bindings) {
        if (place.kind == Place::Kind::Slot) place.index = rank[place.index];
      }
    }
  }

  onnx::Trace& trace_;
  Graph& graph_;
  const onnx::Tracer& tracer_;
  Plan plan_;
  std::vector<Value> outputs_;
  std::unordered_map<const Node*, Place> places_;
  std::unordered_map<const Node*, const Node*> updater_;
  std::unordered_map<const Node*, size_t> last_use_;
  std::unordered_set<const Node*> hoisted_;
  std::map<std::pair<Place::Kind, int>, int> callers_;
  std::set<std::pair<int64_t, int>> free_slots_;
};

}  // namespace

Plan build_plan(onnx::Trace& trace, const onnx::Tracer& tracer, bool fusion,
                std::string* graph_text) {
  return Planner(trace, tracer).build(fusion, graph_text);
}

std::string text_of(const Plan& plan, const onnx::Tracer& tracer) {
  constexpr std::array kRelations = {"== 0", "!= 0", ">= 0"};
  constexpr std::array kPlaces = {"input", "output", "slot", "constant", "fault"};
  std::string text = fmt::format("symbols {}\n", fmt::join(plan.env->values(), " "));
  for (const Guard& guard : plan.env->guards()) {
    text += fmt::format("guard {} {}\n", guard.dim.text(),
                        kRelations.at(static_cast<size_t>(guard.relation)));
  }
  for (size_t at = 0; at < plan.steps.size(); ++at) {
    const Step& step = plan.steps[at];
    text += fmt::format("step {}: {}, {} groups,", at, step.name, step.groups.text());
    for (const Place& place : step.bindings)
      text += fmt::format(" {}{}", kPlaces.at(static_cast<size_t>(place.kind)), place.index);
    text += ", from";
    for (const int origin : step.origins) text += " " + tracer.node_of(origin).op;
    text += "\n";
  }
  return text;
}

}  // namespace fuselage
