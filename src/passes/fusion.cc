#include <algorithm>
#include <numeric>
#include <set>

#include "passes/passes.h"

namespace fuselage {
namespace {

constexpr int kMaxBindings = 24;
constexpr int kMaxMapsPerKernel = 64;
constexpr int kMaxExpressionSize = 4000;
constexpr size_t kMaxUses = 64;
constexpr int kRecomputeBudget = 4;     // instructions worth repeating to save a store and a load
constexpr double kRereadBudget = 8192;  // elements that a compute unit reads in a dispatch's time
constexpr int64_t kTinyElements = 16;

// One way in which a kernel comes to read a node.
struct Use {
  int root;
  Hash path;           // the same for reads at the same coordinates
  double evaluations;  // in the whole dispatch
  int recomputed;      // the cost of what is already repeated on the way
};

struct Facts {
  std::vector<Expr> loads;
  std::vector<Use> uses;
  int cost = 0;
  int size = 0;
  int windows = 1;
  bool output = false;
  bool read_by_kernel = false;
  bool from_sizes = false;      // tiny, and reads no memory
  bool follows_kernel = false;  // could be the epilogue of one
  // For a node that is stored:
  bool root = false;
  std::set<int> bound;
  std::set<int> origins;
  int maps = 0;
  int inlined_size = 0;
};

double count(const Shape& shape) {
  double elements = 1;
  for (const Dim& dim : shape) elements *= static_cast<double>(dim.hint());
  return elements;
}

int cost_of(const Expr& part) {
  if (part->op == Op::Call) return part->function->cost;
  if (part.type() == Type::Index || part->args.empty() || part->op == Op::Load) return 0;
  if (part->op == Op::NonNegative || (part.type() == Type::Bool && !part->reads_memory)) return 0;
  return part->op == Op::Div || part->op == Op::Mod ? 4 : 1;
}

class Fuser {
 public:
  Fuser(const Graph& graph, std::span<const Value> outputs, bool enabled)
      : target_(graph.target()),
        enabled_(enabled),
        order_(graph.live_nodes(outputs)),
        facts_(graph.node_count()),
        schedule_{MemoryMap(graph.node_count()), {}} {
    for (const Value output : outputs) facts_[output->id].output = true;
  }

  Schedule run() {
    for (const Value value : order_) measure(*value.node());
    for (size_t i = order_.size(); i-- > 0;) decide(*order_[i].node());
    for (const Value value : order_) lay_out(*value.node());
    form_groups();
    return std::move(schedule_);
  }

 private:
  void measure(const Node& node) {
    Facts& facts = facts_[node.id];
    facts.loads = loads_of(node);
    facts.windows = window_count(node, target_);
    if (node.kind != Node::Kind::Map) {
      facts.follows_kernel = node.primitive && node.primitive->takes_epilogue();
      for (const Expr& load : facts.loads) facts_[load->node->id].read_by_kernel = true;
      return;
    }
    visit(node.operands[0].body, [&](const Expr& part) {
      facts.cost += cost_of(part);
      ++facts.size;
    });
    facts.from_sizes = count(node.shape) <= kTinyElements;
    for (const Expr& load : facts.loads) {
      const Facts& source = facts_[load->node->id];
      facts.from_sizes &= source.from_sizes;
      facts.follows_kernel |= source.follows_kernel && !source.read_by_kernel &&
                              count(load->node->shape) == count(node.shape);
    }
  }

  int bindings(const std::set<int>& bound, int output) const {
    int total = facts_[output].windows + 1;  // and the fault flag
    for (const int id : bound) total += facts_[id].windows;
    return total;
  }

  int binding_limit() const { return std::min(target_.max_storage_buffers, kMaxBindings); }

  std::set<int> bound_after_inlining(const Node& node, int root) const {
    std::set<int> bound = facts_[root].bound;
    bound.erase(node.id);
    for (const Expr& load : facts_[node.id].loads) bound.insert(load->node->id);
    return bound;
  }

  bool fits(const Node& node) const {
    const Facts& facts = facts_[node.id];
    return std::ranges::all_of(facts.uses, [&](const Use& use) {
      const Facts& root = facts_[use.root];
      const auto copies = std::ranges::count(facts.uses, use.root, &Use::root);
      return root.maps < kMaxMapsPerKernel &&
             root.inlined_size + facts.size * copies <= kMaxExpressionSize &&
             bindings(bound_after_inlining(node, use.root), use.root) <= binding_limit();
    });
  }

  double evaluations_of(const Node& node) const {
    double evaluations = 0;
    for (const Use& use : facts_[node.id].uses) evaluations += use.evaluations;
    return evaluations;
  }

  bool is_repeated(const Node& node) const {
    return evaluations_of(node) > 1.5 * count(node.shape);
  }

  // The reads that storing the node would save, where it merges several tensors as large as itself.
  double rereads_of(const Node& node) const {
    const double elements = count(node.shape);
    const auto large = std::ranges::count_if(facts_[node.id].loads, [&](const Expr& load) {
      return load->args.back().is_true() && count(load->node->shape) >= elements;
    });
    const auto extra = static_cast<double>(large - 1);
    return extra * (evaluations_of(node) - elements) - 2 * elements;
  }

  bool should_inline(const Node& node) const {
    const Facts& facts = facts_[node.id];
    if (node.kind != Node::Kind::Map || facts.output || node.placement == Placement::Stored)
      return false;
    if (facts.cost == 0 || facts.from_sizes || node.placement == Placement::Inline)
      return fits(node);
    if (!enabled_ || facts.uses.size() > kMaxUses) return false;
    const auto cheap = [&](const Use& use) {
      return use.recomputed + facts.cost <= kRecomputeBudget;
    };
    const bool worth_repeating = !facts.follows_kernel && std::ranges::all_of(facts.uses, cheap) &&
                                 rereads_of(node) <= kRereadBudget * target_.compute_units;
    return (!is_repeated(node) || worth_repeating) && fits(node);
  }

  // Hands `use` on to what `operand` reads.
  void pass_on(const Node& node, const Operand& operand, const Use& use) {
    const Expr own = flatten(coordinates(operand.extents), operand.extents);
    visit(operand.body, [&](const Expr& load) {
      if (load->op != Op::Load) return;
      const Shape& shape = load->node->shape;
      Use next = use;
      const Expr position = flatten(std::span(load->args).first(shape.size()), shape);
      if (!position.same_as(own)) next.path.add(node.id).add(position->hash);
      // A masked read, as of one part of a concatenation, is often not made.
      if (!load->args.back().is_true() && node.kind == Node::Kind::Map) {
        next.evaluations *= std::min(1.0, count(shape) / count(node.shape));
      }
      std::vector<Use>& uses = facts_[load->node->id].uses;
      const auto same = [&](const Use& other) {
        return other.root == next.root && other.path == next.path;
      };
      // Kernels and inputs are stored regardless, so their many uses need no search.
      if (load->node->kind == Node::Kind::Map &&
          (uses.size() > kMaxUses || std::ranges::none_of(uses, same))) {
        uses.push_back(next);
      }
    });
  }

  void decide(const Node& node) {
    Facts& facts = facts_[node.id];
    if (!should_inline(node)) {
      facts.root = true;
      facts.origins.insert(node.origin);
      for (const Expr& load : facts.loads) facts.bound.insert(load->node->id);
      Hash path;
      for (const Operand& operand : node.operands) {
        const double evaluations = count(operand.extents) * static_cast<double>(operand.rereads);
        pass_on(node, operand, {node.id, path.add(1), evaluations, 0});
      }
      return;
    }
    const bool repeated = is_repeated(node);
    for (Use use : facts.uses) {
      Facts& root = facts_[use.root];
      root.bound = bound_after_inlining(node, use.root);
      root.origins.insert(node.origin);
      root.inlined_size += facts.size;
      ++root.maps;
      if (repeated) use.recomputed += facts.cost;
      pass_on(node, node.operands[0], use);
    }
  }

  // Orders the axes as they lie in the largest tensor read, so channels-last spreads by itself.
  std::vector<int> follow_layout(const Node& node) const {
    const Expr fetch = dominant_fetch(schedule_.memory.resolve(node.operands[0].body));
    std::vector<int> order(node.shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::vector<int> moving;
    std::ranges::copy_if(order, std::back_inserter(moving),
                         [&](int axis) { return stride_along(fetch, axis) != 0; });
    std::vector<int> sorted = moving;
    std::ranges::stable_sort(sorted, std::greater(),
                             [&](int axis) { return stride_along(fetch, axis); });
    for (size_t i = 0; i < moving.size(); ++i) order[moving[i]] = sorted[i];
    return order;
  }

  bool is_strided(const Node& node) const {
    const Expr fetch = dominant_fetch(schedule_.memory.resolve(node.operands[0].body));
    return stride_along(fetch, static_cast<int>(node.shape.size()) - 1) > 1;
  }

  void lay_out(const Node& node) {
    Facts& facts = facts_[node.id];
    if (!facts.root && node.placement == Placement::Contiguous && is_strided(node)) {
      facts.root = true;
      facts.origins.insert(node.origin);
    }
    if (!facts.root) return;
    const bool movable =
        node.kind == Node::Kind::Map || (node.primitive && node.primitive->free_layout());
    const bool fixed = facts.output || node.placement == Placement::Stored ||
                       node.placement == Placement::Contiguous;
    schedule_.memory.store(node, movable && !fixed ? follow_layout(node) : std::vector<int>());
  }

  std::vector<Expr> fetches_of(const Node& node) const {
    std::vector<Expr> fetches;
    for (const Operand& operand : node.operands) {
      for (const Expr& fetch : schedule_.memory.fetches(operand)) fetches.push_back(fetch);
    }
    return fetches;
  }

  // The latest kernel that `map` alone reads, and only at the address that it writes itself.
  const Node* host_for(const Node& map, const std::vector<std::vector<Expr>>& fetches,
                       const std::vector<int>& readers) const {
    const Expr own = schedule_.memory.address(map, coordinates(map.shape));
    const Node* best = nullptr;
    for (const Expr& fetch : fetches[map.id]) {
      const Node& kernel = *fetch->node;
      if (!kernel.primitive || !kernel.primitive->takes_epilogue() || facts_[kernel.id].output ||
          readers[kernel.id] != 1 || kernel.constant != map.constant ||
          !fetch->args[0].same_as(own) || !fetch->args[1].is_true() ||
          product(kernel.shape).hash() != product(map.shape).hash()) {
        continue;
      }
      std::set<int> bound;
      for (const Expr& read : fetches[kernel.id]) bound.insert(read->node->id);
      for (const Expr& read : fetches[map.id]) bound.insert(read->node->id);
      bound.erase(kernel.id);
      if (bindings(bound, map.id) > binding_limit()) continue;
      if (best == nullptr || kernel.origin > best->origin) best = &kernel;
    }
    return best;
  }

  void form_groups() {
    std::vector<std::vector<Expr>> fetches(facts_.size());
    std::vector<int> readers(facts_.size());
    for (const Value value : order_) {
      if (!facts_[value->id].root) continue;
      fetches[value->id] = fetches_of(*value.node());
      for (const Expr& fetch : fetches[value->id]) ++readers[fetch->node->id];
    }
    std::vector<bool> absorbed(facts_.size());
    for (const Value value : order_) {
      const Node& node = *value.node();
      if (!facts_[node.id].root || node.operands.empty()) continue;
      const Node* host =
          enabled_ && node.kind == Node::Kind::Map ? host_for(node, fetches, readers) : nullptr;
      std::set<int>& origins = facts_[node.id].origins;
      if (host != nullptr) {
        absorbed[host->id] = true;
        origins.merge(facts_[host->id].origins);
      }
      schedule_.groups.push_back(
          {host != nullptr ? host : &node, &node, {origins.begin(), origins.end()}});
    }
    std::erase_if(schedule_.groups, [&](const Group& group) { return absorbed[group.output->id]; });
  }

  const Target& target_;
  bool enabled_;
  std::vector<Value> order_;
  std::vector<Facts> facts_;
  Schedule schedule_;
};

}  // namespace

Schedule fuse(const Graph& graph, std::span<const Value> outputs, bool enabled) {
  return Fuser(graph, outputs, enabled).run();
}

}  // namespace fuselage
