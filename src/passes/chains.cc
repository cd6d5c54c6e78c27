#include "passes/chains.h"

namespace fuselage {
namespace {

constexpr int kMaxChainLength = 10;
constexpr int kMaxResultSize = 2000;

const Node* follow(const Node& node, const NodeTest& wanted, int steps = kMaxChainLength) {
  if (wanted(node)) return &node;
  if (node.kind != Node::Kind::Map || steps == 0) return nullptr;
  HashSet seen;
  for (const Expr& load : loads_of(node)) {
    const bool as_large = product(load->node->shape).hint() == product(node.shape).hint();
    if (!as_large || !seen.insert(load->node->hash).second) continue;
    if (const Node* found = follow(*load->node, wanted, steps - 1)) return found;
  }
  return nullptr;
}

}  // namespace

const Node* find_source(const Expr& body, const NodeTest& wanted) {
  const Node* found = nullptr;
  visit(body, [&](const Expr& part) {
    if (found == nullptr && part->op == Op::Load) found = follow(*part->node, wanted);
  });
  return found;
}

std::optional<Expr> in_terms_of(const Expr& body, const Node& source, const Expr& position,
                                int arg) {
  const NodeTest is_source = [&](const Node& node) { return &node == &source; };
  bool matches = true;
  std::function<Expr(const Expr&)> open = [&](const Expr& part) {
    if (part->op != Op::Load || !matches) return part;
    if (part->node != &source) {
      const bool leads_there =
          part->node->id > source.id && follow(*part->node, is_source) != nullptr;
      return leads_there ? rewrite(inline_load(part), open) : part;
    }
    const auto coords = std::span(part->args).first(source.shape.size());
    matches = part->args.back().is_true() && flatten(coords, source.shape).same_as(position);
    return Expr::arg(arg, Type::F32);
  };
  Expr result = rewrite(body, open);
  return matches && result->tree_size < kMaxResultSize ? std::optional(result) : std::nullopt;
}

}  // namespace fuselage
