#include "compile/verify.h"

#include "base/error.h"
#include "kernels/kernel.h"

namespace fuselage {
namespace {

using Flaw = const char*;

Flaw flaw_in(const Expr& part, const Node& node, const Operand& operand,
             const std::vector<bool>& earlier) {
  if (part->op == Op::Fetch || part->op == Op::Words || part->op == Op::Lane)
    return "it reads memory before layouts exist";
  if (part->op == Op::Arg && node.kind == Node::Kind::Map) return "a map has an Arg";
  if (part->op == Op::Var && (part->integer >= std::ssize(operand.extents) ||
                              part->dims[0].hint() != operand.extents[part->integer].hint()))
    return "it has a coordinate that is not its own";
  if (part->op != Op::Load) return nullptr;
  const Node& source = *part->node;
  if (source.graph != node.graph || !earlier[source.id])
    return "it reads a node that does not come before it";
  if (part->args.size() != source.shape.size() + 1 || part->args.back().type() != Type::Bool)
    return "it reads a node of another rank";
  return part.type() == compute_type(source.dtype) ? nullptr : "it reads a node as another type";
}

Flaw flaw_in(const Node& node, Level level, const std::vector<bool>& earlier) {
  if ((node.kind == Node::Kind::Primitive) != (node.primitive != nullptr))
    return "its kind and its primitive disagree";
  if (node.primitive && (as<Kernel>(node) != nullptr) != (level == Level::Selected))
    return level == Level::Selected ? "it has no kernel" : "it has a kernel before selection";
  if (node.kind == Node::Kind::Map &&
      (node.operands.size() != 1 || text_of(node.operands[0].extents) != text_of(node.shape) ||
       node.operands[0].body.type() != compute_type(node.dtype))) {
    return "a map's body does not have its shape and type";
  }
  for (const Node* twin : {node.base, node.unfused}) {
    if (twin != nullptr &&
        (twin->dtype != node.dtype || product(twin->shape).hint() != product(node.shape).hint()))
      return "its base or its unfused form is another tensor";
  }
  Flaw flaw = nullptr;
  for (const Operand& operand : node.operands) {
    visit(operand.body, [&](const Expr& part) {
      flaw = flaw != nullptr ? flaw : flaw_in(part, node, operand, earlier);
    });
  }
  return flaw;
}

}  // namespace

void verify(const Graph& graph, std::span<const Value> outputs, Level level,
            std::string_view stage) {
  std::vector<bool> earlier(graph.node_count());
  for (const Value value : graph.live_nodes(outputs)) {
    if (const Flaw flaw = flaw_in(*value.node(), level, earlier))
      fail(ErrorKind::Internal, "the graph is broken after {}: {}\n{}", stage, flaw,
           text_of(*value.node()));
    earlier[value->id] = true;
  }
}

}  // namespace fuselage
