#include <map>

#include "graph/views.h"
#include "passes/passes.h"
#include "passes/siblings.h"
#include "primitives/product.h"

namespace fuselage {
namespace {

bool is_projection(const Node& node) {
  if (as<Product>(node) == nullptr || node.constant || !node.shape[0].is(1)) return false;
  const Expr& input = node.operands[0].body;
  const Expr& weight = node.operands[1].body;
  return input->op == Op::Load && input->args.back().is_true() && weight->op == Op::Load &&
         weight->node->kind == Node::Kind::Constant && !weight->symbolic;
}

void merge(Graph& graph, const std::vector<Value>& siblings, const SoleReaders& readers) {
  const Value first = siblings[0];
  const Operand input = first->operands[0];
  graph.set_origin(first->origin);
  std::vector<Value> weights;
  for (const Value sibling : siblings) {
    const Operand& weight = sibling->operands[1];
    weights.push_back(graph.map(weight.body->node->dtype, weight.extents,
                                [&](const Index& i) { return weight.at(i); }));
  }
  const Value joined = place(concat(weights, 2), Placement::Stored);
  ProductSizes sizes = sizes_of(*first.node());
  sizes.columns = joined.dim(2);
  const Value result = multiply(
      graph, first.dtype(), sizes,
      [&](const Expr& g, const Expr& m, const Expr& k) { return input.at({g, m, k}); },
      [&](const Expr& g, const Expr& k, const Expr& n) { return joined.at({g, k, n}); },
      as<Product>(*first.node())->terms);
  const auto merged = std::make_shared<MergedProduct>(as<Product>(*first.node())->terms);
  graph.assign(graph.with_fallback(result, side_by_side(siblings)), merged);
  merged->parts = hand_out_columns(result, siblings, readers);
}

}  // namespace

void merge_projections(Graph& graph, std::span<const Value> outputs) {
  std::map<Hash, std::vector<Value>> families;
  for (const Value value : graph.live_nodes(outputs)) {
    if (!is_projection(*value.node())) continue;
    const ProductSizes sizes = sizes_of(*value.node());
    Hash key = value->operands[0].body->hash;
    key.add(sizes.rows.hash()).add(sizes.depth.hash()).add(value->primitive->describe());
    key.add(name_of(value.dtype())).add(name_of(value->operands[1].body->node->dtype));
    families[key].push_back(value);
  }
  std::erase_if(families, [](const auto& family) { return family.second.size() < kMinSiblings; });
  if (families.empty()) return;
  const SoleReaders readers = find_sole_readers(graph, outputs);
  for (const auto& [key, siblings] : families) merge(graph, siblings, readers);
}

}  // namespace fuselage
