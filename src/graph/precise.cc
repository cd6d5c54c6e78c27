#include "graph/precise.h"

#include <map>

#include "graph/math.h"

namespace fuselage {
namespace {

constexpr int kMaxPreciseSteps = 12;

class PreciseCopier {
 public:
  const Node* copy(const Node* node, int steps) {
    if (steps == 0 || node->kind != Node::Kind::Map || node->placement != Placement::Auto ||
        !is_float(node->dtype)) {
      return node;
    }
    if (const auto found = copies_.find({node, steps}); found != copies_.end())
      return found->second;
    const Expr body = rewrite(node->operands[0].body, [&](const Expr& part) {
      if (part->op != Op::Load) return rounded_form(part);
      const Node* source = copy(part->node, steps - 1);
      if (source == part->node) return part;
      return Value(source).at({part->args.begin(), part->args.end() - 1}, part->args.back());
    });
    if (body.same_as(node->operands[0].body)) return copies_[{node, steps}] = node;
    Graph& graph = *node->graph;
    const int origin = graph.origin();
    graph.set_origin(node->origin);
    const Value result = graph.map(node->dtype, node->shape, [&](const Index&) { return body; });
    graph.set_origin(origin);
    return copies_[{node, steps}] = result.node();
  }

 private:
  std::map<std::pair<const Node*, int>, const Node*> copies_;
};

}  // namespace

Value computed_precisely(Value x) {
  return Value(PreciseCopier().copy(x.node(), kMaxPreciseSteps));
}

}  // namespace fuselage
