#include "compile/compiler.h"

#include <fmt/ranges.h>

#include "base/parallel.h"
#include "compile/assemble.h"
#include "compile/blueprint.h"
#include "compile/verify.h"
#include "compile/waves.h"
#include "kernels/codegen/sharing.h"
#include "passes/passes.h"

namespace fuselage {
namespace {

constexpr size_t kWaveReach = 24;  // clusters that one may be moved ahead of

void require_fits(const Node& node, const Target& target, bool stored) {
  const Dim elements = product(node.shape);
  if (stored && elements > target.max_buffer_bytes * 8 / bit_width(node.dtype) - 32) {
    fail(ErrorKind::OutOfMemory,
         "a tensor of shape {} needs {} bytes; the device's limit for a buffer is {}",
         text_of(node.shape), bytes_of(node).hint(), target.max_buffer_bytes);
  }
  if (elements > kMaxElements) {
    fail(ErrorKind::InvalidArgument, "a tensor of shape {} has more than the limit of {} elements",
         text_of(node.shape), kMaxElements);
  }
}

Hash recipe_of(const CompilerOptions& options) {
  Hash recipe = options.target.hash().add(static_cast<uint64_t>(options.fusion));
  recipe.add(options.rates.text());
  for (const auto& [setting, candidate] : options.forced) recipe.add(setting).add(candidate);
  return recipe;
}

class Compilation {
 public:
  Compilation(onnx::Trace& trace, const CompilerOptions& options)
      : trace_(trace), graph_(trace.graph), options_(options) {}

  Compiled run() {
    collect_outputs();
    rewrite();
    result_.token_symbols = token_symbols(graph_, outputs_);
    select();
    const Schedule scheduled = schedule(graph_, outputs_, options_.target, options_.fusion);
    list(select_maps(graph_, scheduled.clusters, scheduled.memory, options_.target,
                     options_.forced));
    if (options_.listing) {
      for (const Value value : graph_.live_nodes(outputs_))
        result_.listing.graph +=
            (scheduled.memory.is_stored(*value.node()) ? "stored " : "inline ") +
            text_of(*value.node()) + "\n";
    }
    std::vector<std::vector<Shader>> shaders = generate(scheduled);
    const std::vector<Wave> waves = form_waves(scheduled.clusters, shaders, options_.target,
                                               computed_, is_off("steps.waves") ? 0 : kWaveReach);
    result_.plan =
        assemble(trace_, computed_, scheduled, std::move(shaders), waves, recipe_of(options_));
    if (options_.checks) result_.plan = plan_from_bytes(to_bytes(result_.plan));
    return std::move(result_);
  }

 private:
  void naming(int origin, const std::function<void()>& action) const {
    try {
      action();
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", trace_.origins.at(origin).label(), error.what());
    }
  }

  bool is_off(std::string_view setting) const {
    const auto forced = options_.forced.find(setting);
    return forced != options_.forced.end() && forced->second == "0";
  }

  void check(Level level, std::string_view stage) const {
    if (options_.checks) verify(graph_, outputs_, level, stage);
  }

  void collect_outputs() {
    for (int index = 0; index < std::ssize(trace_.results); ++index) {
      const Value tensor = trace_.results[index].tensor;
      if (trace_.results[index].from_sizes || tensor.empty()) continue;
      // A primitive's own result may yet be replaced, and a copy of it fuses into its store anyway.
      const bool own = (tensor->kind == Node::Kind::Map || tensor->base != nullptr) &&
                       !tensor->constant && !computed_.contains(tensor.node());
      graph_.set_origin(tensor->origin);
      outputs_.push_back(own ? tensor : graph_.private_copy(tensor));
      computed_[outputs_.back().node()] = index;
      naming(tensor->origin, [&] { require_fits(*tensor.node(), options_.target, true); });
    }
  }

  void rewrite() {
    check(Level::Logical, "lowering");
    for (const Pass& pass : options_.fusion ? kPasses : std::span<const Pass>()) {
      pass.run(graph_, outputs_);
      check(Level::Logical, pass.name);
    }
    for (const Value value : graph_.live_nodes(outputs_)) {
      // Selection may yet take a fused node apart.
      const bool stored = value->primitive != nullptr && value->unfused == nullptr;
      naming(value->origin, [&] { require_fits(*value.node(), options_.target, stored); });
      if (options_.listing) result_.listing.logical_graph += text_of(*value.node()) + "\n";
    }
  }

  void select() {
    std::vector<Choice> choices;
    try {
      choices = select_kernels(graph_, outputs_, options_.target, options_.forced, options_.rates);
    } catch (const Error&) {
      naming(graph_.origin(), [] { throw; });
    }
    check(Level::Selected, "selection");
    list(choices);
  }

  void list(const std::vector<Choice>& choices) {
    if (!options_.listing) return;
    for (const auto& [origin, setting, chosen, candidates] : choices) {
      result_.listing.choices += fmt::format("{} {}: {}={} of {}\n", trace_.origins.at(origin).op,
                                             origin, setting, chosen, fmt::join(candidates, "; "));
    }
  }

  std::vector<std::vector<Shader>> generate(const Schedule& schedule) const {
    constexpr size_t kShadersPerThread = 4;
    constexpr size_t kMaxThreads = 8;
    const std::vector<Cluster>& clusters = schedule.clusters;
    for (const Cluster& cluster : clusters)
      naming(cluster.root->origin, [&] { require_fits(*cluster.output, options_.target, true); });
    std::vector<Blueprint> blueprints;
    std::vector<size_t> models;  // for each cluster, the first one like it
    std::vector<size_t> distinct;
    HashMap<size_t> first_with;
    for (size_t at = 0; at < clusters.size(); ++at) {
      const auto key = blueprints.emplace_back(blueprint_of(clusters[at], schedule.memory)).key;
      models.push_back(key ? first_with.try_emplace(*key, at).first->second : at);
      if (models.back() == at) distinct.push_back(at);
    }
    std::vector<std::vector<Shader>> shaders(clusters.size());
    in_parallel(distinct.size(), std::min(distinct.size() / kShadersPerThread, kMaxThreads), [&] {
      // A map remembers what it has resolved, so each thread needs its own.
      return [&, memory = schedule.memory](size_t job) {
        const size_t at = distinct[job];
        naming(clusters[at].root->origin,
               [&] { shaders[at] = generate_shaders(clusters[at], memory, options_.target); });
      };
    });
    for (size_t at = 0; at < clusters.size(); ++at) {
      if (models[at] != at)
        shaders[at] = rebound(shaders[models[at]], blueprints[models[at]], blueprints[at]);
    }
    std::vector<Shader*> all;
    for (std::vector<Shader>& variants : shaders) {
      for (Shader& shader : variants) all.push_back(&shader);
    }
    settle_sizes(all, options_.target, !is_off("shaders.shared"));
    return shaders;
  }

  onnx::Trace& trace_;
  Graph& graph_;
  const CompilerOptions& options_;
  Compiled result_;
  std::vector<Value> outputs_;
  ComputedOutputs computed_;
};

}  // namespace

Compiled compile(onnx::Trace& trace, const CompilerOptions& options) {
  return Compilation(trace, options).run();
}

}  // namespace fuselage
