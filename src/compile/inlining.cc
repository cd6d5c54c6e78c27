// Decides, from the outputs backwards, which maps are recomputed by their readers.
#include <algorithm>

#include "compile/schedule.h"
#include "kernels/kernel.h"

namespace fuselage {
namespace {

constexpr int kMaxMapsPerKernel = 64;
constexpr int kMaxExpressionSize = 4000;
constexpr int64_t kMaxCodeSize = 6000;      // compile time grows faster than a shader's length
constexpr int64_t kMaxUnrolledReads = 256;  // more spill from the registers
constexpr size_t kMaxUses = 64;
constexpr int kRecomputeBudget = 4;       // instructions worth repeating to save a store and a load
constexpr double kRereadBudget = 8192;    // elements that a compute unit reads in a dispatch's time
constexpr double kRepeatBudget = 131072;  // instructions that it has to spare in that time
constexpr double kFewRepeats = 4;         // these take less time than a store and a load
constexpr int64_t kTinyElements = 16;

// One way in which a kernel comes to read a node.
struct Use {
  const Node* root;
  Hash path;           // the same for reads at the same coordinates
  double evaluations;  // in the whole dispatch
  int recomputed;      // the cost of what is already repeated on the way
};

struct Facts {
  std::vector<Expr> loads;
  std::vector<Use> uses;
  int cost = 0;
  int size = 0;
  bool read_by_kernel = false;
  bool from_sizes = false;      // tiny, and reads no memory
  bool follows_kernel = false;  // could be the epilogue of one
  // For a node that is stored:
  NodeSet bound;
  int maps = 0;
  int inlined_size = 0;
  int64_t inlined_reads = 0;  // beyond the one that each inlined map replaces
};

double count(const Shape& shape) {
  double elements = 1;
  for (const Dim& dim : shape) elements *= static_cast<double>(dim.typical());
  return elements;
}

int cost_of(const Expr& part) {
  if (part->op == Op::Call) return part->function->cost;
  if (part.type() == Type::Index || part->args.empty() || part->op == Op::Load) return 0;
  if (part->op == Op::NonNegative || (part.type() == Type::Bool && !part->reads_memory)) return 0;
  return part->op == Op::Div || part->op == Op::Mod ? 4 : 1;
}

class Inliner {
 public:
  Inliner(std::vector<NodeRole>& roles, const Target& target, bool enabled)
      : target_(target), budget_(target), enabled_(enabled), roles_(roles), facts_(roles.size()) {}

  void run(std::span<const Value> order) {
    for (const Value value : order) measure(*value.node());
    for (size_t i = order.size(); i-- > 0;) decide(*order[i].node());
  }

 private:
  void measure(const Node& node) {
    Facts& facts = facts_[node.id];
    facts.loads = loads_of(node);
    if (node.kind != Node::Kind::Map) {
      facts.follows_kernel = node.primitive && as<Kernel>(node)->takes_epilogue();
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

  NodeSet bound_after_inlining(const Node& node, const Node* root) const {
    NodeSet bound = facts_[root->id].bound;
    bound.erase(&node);
    for (const Expr& load : facts_[node.id].loads) bound.insert(load->node);
    return bound;
  }

  bool fits(const Node& node) const {
    const Facts& facts = facts_[node.id];
    return std::ranges::all_of(facts.uses, [&](const Use& use) {
      const Facts& root = facts_[use.root->id];
      const auto copies = std::ranges::count(facts.uses, use.root, &Use::root);
      return root.maps < kMaxMapsPerKernel &&
             root.inlined_size + facts.size * copies <= kMaxExpressionSize &&
             (budget_.allows(bound_after_inlining(node, use.root), *use.root) || is_alias(node));
    });
  }

  // Storing such a view would spare its reader no binding.
  bool is_alias(const Node& node) const {
    const std::vector<Expr>& loads = facts_[node.id].loads;
    return loads.size() == 1 && facts_[node.id].cost == 0 &&
           page_count(*loads[0]->node, target_) <= page_count(node, target_);
  }

  bool keeps_code_short(const Node& node) const {
    const Facts& facts = facts_[node.id];
    return std::ranges::all_of(facts.uses, [&](const Use& use) {
      const Kernel* kernel = as<Kernel>(*use.root);
      if (kernel == nullptr) return true;
      const int64_t copies = kernel->code_copies(*use.root);
      return (facts_[use.root->id].inlined_size + facts.size) * copies <= kMaxCodeSize &&
             (facts_[use.root->id].inlined_reads + std::ssize(facts.loads)) * copies <=
                 kMaxUnrolledReads;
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

  // The instructions that tiled kernels would repeat, in loops that have none to spare.
  double repeated_work(const Node& node) const {
    const double repeats = evaluations_of(node) - kFewRepeats * count(node.shape);
    return repeats * facts_[node.id].cost;
  }

  bool should_inline(const Node& node) const {
    const Facts& facts = facts_[node.id];
    if (node.kind != Node::Kind::Map || roles_[node.id].output ||
        node.placement == Placement::Stored)
      return false;
    const bool is_view = facts.cost == 0 && facts.loads.size() <= 1;
    if (is_view || facts.from_sizes || node.placement == Placement::Inline) return fits(node);
    if (!keeps_code_short(node)) return false;
    if (facts.cost == 0) return fits(node);
    if (!enabled_ || facts.uses.size() > kMaxUses) return false;
    const auto cheap = [&](const Use& use) {
      return use.recomputed + facts.cost <= kRecomputeBudget;
    };
    const bool worth_repeating = !facts.follows_kernel && std::ranges::all_of(facts.uses, cheap) &&
                                 rereads_of(node) <= kRereadBudget * target_.compute_units &&
                                 repeated_work(node) <= kRepeatBudget * target_.compute_units;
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
      roles_[node.id].stored = true;
      roles_[node.id].origins.insert(node.origin);
      for (const Expr& load : facts.loads) facts.bound.insert(load->node);
      Hash path;
      for (const Operand& operand : node.operands) {
        const double evaluations = count(operand.extents) * static_cast<double>(operand.rereads);
        pass_on(node, operand, {&node, path.add(1), evaluations, 0});
      }
      return;
    }
    const bool repeated = is_repeated(node);
    for (Use use : facts.uses) {
      Facts& root = facts_[use.root->id];
      root.bound = bound_after_inlining(node, use.root);
      roles_[use.root->id].origins.insert(node.origin);
      root.inlined_size += facts.size;
      root.inlined_reads += std::max<int64_t>(std::ssize(facts.loads) - 1, 0);
      ++root.maps;
      if (repeated) use.recomputed += facts.cost;
      pass_on(node, node.operands[0], use);
    }
  }

  const Target& target_;
  BindingBudget budget_;
  bool enabled_;
  std::vector<NodeRole>& roles_;
  std::vector<Facts> facts_;
};

}  // namespace

void choose_stored(std::span<const Value> order, std::vector<NodeRole>& roles, const Target& target,
                   bool fusion) {
  Inliner(roles, target, fusion).run(order);
}

}  // namespace fuselage
