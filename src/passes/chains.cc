#include "passes/chains.h"

#include "graph/math.h"

namespace fuselage {
namespace {

constexpr int kMaxChainLength = 10;
constexpr int kMaxOpenedMaps = 64;
constexpr int kMostShownMaps = 32;
constexpr int kMaxResultSize = 2000;

// Remembers where it has been, so that maps which share their sources cost no more than a chain.
class Search {
 public:
  explicit Search(NodeTest wanted) : wanted_(std::move(wanted)) {}

  const Node* follow(const Node& node, int steps = kMaxChainLength) {
    if (wanted_(node)) return &node;
    if (node.kind != Node::Kind::Map || steps <= failed_within_[&node]) return nullptr;
    const int64_t size = product(node.shape).typical();
    for (const Expr& load : loads_of(node)) {
      // A sink adds a column, so the sizes need not be equal.
      if (const int64_t other = product(load->node->shape).typical();
          2 * other <= size || other >= 2 * size)
        continue;
      if (const Node* found = follow(*load->node, steps - 1)) return found;
    }
    failed_within_[&node] = steps;
    return nullptr;
  }

 private:
  NodeTest wanted_;
  std::unordered_map<const Node*, int> failed_within_;
};

}  // namespace

const Node* find_source(const Expr& body, const NodeTest& wanted) {
  Search search(wanted);
  const Node* found = nullptr;
  visit(body, [&](const Expr& part) {
    if (found == nullptr && part->op == Op::Load) found = search.follow(*part->node);
  });
  return found;
}

std::optional<Expr> in_terms_of(const Expr& body, const Node& source, const Expr& position,
                                int arg) {
  Search search([&](const Node& node) { return &node == &source; });
  int opened = 0;
  bool matches = true;
  std::function<Expr(const Expr&)> open = [&](const Expr& part) {
    if (part->op != Op::Load || !matches) return part;
    if (part->node != &source) {
      if (search.follow(*part->node) == nullptr) return part;
      matches = ++opened <= kMaxOpenedMaps;
      return rewrite(inline_load(part), open);
    }
    const auto coords = std::span(part->args).first(source.shape.size());
    matches = part->args.back().is_true() && flatten(coords, source.shape).same_as(position);
    return Expr::arg(arg, Type::F32);
  };
  Expr result = rewrite(body, open);
  return matches && result->tree_size < kMaxResultSize ? std::optional(result) : std::nullopt;
}

Expr with_maps_opened(const Expr& body) {
  int count = 0;
  std::function<Expr(const Expr&)> open = [&](const Expr& part) {
    const bool is_map = part->op == Op::Load && part->node->kind == Node::Kind::Map &&
                        part->node->placement == Placement::Auto;
    return is_map && ++count <= kMostShownMaps ? rewrite(inline_load(part), open) : part;
  };
  return rewrite(body, open);
}

Expr without_roundings(const Expr& expr) {
  return rewrite(expr, [](const Expr& part) { return is_rounding(part) ? part->args[0] : part; });
}

}  // namespace fuselage
