#include <map>

#include "graph/views.h"
#include "kernels/matmul/matmul.h"
#include "passes/passes.h"

namespace fuselage {
namespace {

// Two products with their own epilogues cost no more dispatches than one and a map after it.
constexpr size_t kMinSiblings = 3;

bool is_projection(const Node& node) {
  if (as_product(node) == nullptr || node.constant || !node.shape[0].is(1)) return false;
  const Expr& input = node.operands[0].body;
  const Expr& weight = node.operands[1].body;
  return input->op == Op::Load && input->args.back().is_true() && weight->op == Op::Load &&
         weight->node->kind == Node::Kind::Constant && !weight->symbolic;
}

void merge(Graph& graph, const std::vector<Value>& siblings) {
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
      as_product(*first.node())->half_operands());
  Dim start = 0;
  for (const Value sibling : siblings) {
    graph.replace(sibling, slice(result, 2, start, sibling.dim(2)));
    start = start + sibling.dim(2);
  }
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
  for (const auto& [key, siblings] : families) {
    int64_t bytes = 0;
    for (const Value sibling : siblings) bytes += 4 * product(sibling->operands[1].extents).hint();
    if (siblings.size() >= kMinSiblings && bytes <= graph.target().max_binding_bytes)
      merge(graph, siblings);
  }
}

}  // namespace fuselage
