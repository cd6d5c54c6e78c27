// Which products merge must not depend on the count of rows: a model's plans would then hold its
// weights in two forms.
#include <algorithm>
#include <map>
#include <set>

#include "graph/views.h"
#include "passes/passes.h"
#include "passes/siblings.h"
#include "primitives/quantized.h"

namespace fuselage {
namespace {

bool has_one_constant_matrix(const Node& node) {
  if (as<QuantizedProduct>(node) == nullptr || node.constant || matrix_count(node) != 1)
    return false;
  bool constant = node.operands[kWords].body->op == Op::Load;
  for (const Operand& operand : part(node.operands, kWords)) {
    constant &= !operand.body->symbolic;
    visit(operand.body,
          [&](const Expr& step) { constant &= step->op != Op::Load || step->node->constant; });
  }
  return constant;
}

// The two products that alone make `input`, which `join_gates` takes.
std::vector<const Node*> gate_pair(const Operand& input) {
  std::vector<const Node*> products;
  std::vector<Expr> waiting = {input.body};
  std::set<const Node*> seen;
  bool matches = true;
  while (matches && !waiting.empty()) {
    const Expr body = waiting.back();
    waiting.pop_back();
    visit(body, [&](const Expr& load) {
      if (load->op != Op::Load || load->node->constant || !seen.insert(load->node).second) return;
      if (load->node->kind == Node::Kind::Map)
        return waiting.push_back(load->node->operands[0].body);
      products.push_back(load->node);
      matches &= as<QuantizedProduct>(*load->node) != nullptr && products.size() <= 2;
    });
  }
  return matches && products.size() == 2 ? products : std::vector<const Node*>();
}

// The same for a weight, whether it is read as bytes or as words.
Hash identity_of(const Node& node) { return node.weight.value_or(node.hash); }

std::vector<Value> mergeable_products(const Graph& graph, std::span<const Value> outputs) {
  std::vector<Value> products;
  std::set<const Node*> gated;
  HashMap<std::set<const Node*>> readers;
  for (const Value value : graph.live_nodes(outputs)) {
    for (const Expr& load : loads_of(*value.node())) {
      if (load->node->constant) readers[identity_of(*load->node)].insert(value.node());
    }
    if (as<QuantizedProduct>(*value.node()) == nullptr) continue;
    for (const Node* half : gate_pair(value->operands[kInput])) gated.insert(half);
    if (has_one_constant_matrix(*value.node())) products.push_back(value);
  }
  // Codes that something else reads would stay on the GPU beside their copy.
  std::erase_if(products, [&](Value product) {
    return gated.contains(product.node()) ||
           readers[identity_of(*product->operands[kWords].body->node)].size() > 1;
  });
  std::ranges::stable_sort(products, {}, [](Value product) { return product->origin; });
  return products;
}

DType scale_type(Value product) {
  const Expr& scale = product->operands[kScale].body;
  return scale->op == Op::Load ? scale->node->dtype : DType::F32;
}

// One of the siblings' weight operands, column after column, stored as `dtype`.
Operand stack(const std::vector<Value>& siblings, QuantizedOperand which, DType dtype) {
  const Operand& first = siblings[0]->operands[which];
  std::vector<Value> pieces;
  bool uniform = first.body->op == Op::Literal;
  for (const Value sibling : siblings) {
    pieces.push_back(sibling.graph().map(dtype, sibling->operands[which]));
    uniform &= sibling->operands[which].body.same_as(first.body);
  }
  const Value all = place(concat(pieces, 0), Placement::Stored);
  return {all.shape(), [&](const Index& i) {
            return uniform ? first.body : cast(first.body.type(), all.at(i));
          }};
}

// `product` with another matrix, which its fallback takes too.
Value with_matrix(Value product, const std::vector<Operand>& matrix) {
  Graph& graph = product.graph();
  const Dim columns = matrix[0].extents[0];
  std::vector<Operand> operands = join(part(product->operands, 0, kWords), matrix);
  for (const int operand : {kInput, kGain}) operands[operand].rereads = input_rereads(columns);
  const Value result =
      graph.apply(product->primitive, product.dtype(), {product.dim(0), columns}, operands);
  if (product->unfused == nullptr) return result;
  return graph.with_fallback(result, with_matrix(Value(product->unfused), matrix));
}

std::vector<Operand> columns_of(std::vector<Operand> matrix, const Dim& start, const Dim& count) {
  for (Operand& operand : matrix) {
    operand = Operand({count, operand.extents[1]},
                      [&](const Index& i) { return operand.at({i[0] + start, i[1]}); });
  }
  return matrix;
}

void merge_quantized(Graph& graph, const std::vector<Value>& siblings,
                     std::span<const Value> outputs, const SoleReaders& readers) {
  const Value first = siblings[0];
  Dim columns = 0;
  for (const Value sibling : siblings) columns = columns + sibling.dim(1);
  if (columns * first->operands[kWords].extents[1] > kMaxElements ||
      columns * first.dim(0) > kMaxElements)
    return;

  graph.set_origin(first->origin);
  const QuantizedProduct& format = *as<QuantizedProduct>(*first.node());
  const std::vector<Operand> matrix = {
      stack(siblings, kWords, DType::U32), stack(siblings, kScale, scale_type(first)),
      stack(siblings, kZero, format.bits > 4 ? DType::U8 : DType::U4)};
  const auto merged = std::make_shared<MergedQuantizedProduct>(format);
  merged->saves_dispatches = !each_makes_an_output(siblings, outputs, readers);
  merged->whole = with_matrix(first, matrix);
  const Value result = graph.with_fallback(
      graph.apply(merged, first.dtype(), merged->whole.shape(), merged->whole->operands),
      side_by_side(siblings));
  Dim start = 0;
  for (const Value sibling : siblings) {
    graph.set_origin(sibling->origin);
    merged->on_joined_weights.emplace_back(
        sibling, with_matrix(sibling, columns_of(matrix, start, sibling.dim(1))));
    start = start + sibling.dim(1);
  }
  graph.set_origin(first->origin);
  merged->parts = hand_out_columns(result, siblings, readers);
}

}  // namespace

void merge_quantized_projections(Graph& graph, std::span<const Value> outputs) {
  std::map<Hash, std::vector<Value>> families;
  for (const Value product : mergeable_products(graph, outputs)) {
    Hash key;
    for (const Operand& operand : part(product->operands, 0, kWords)) key.add(operand.body->hash);
    for (const Dim& extent : product->operands[kInput].extents) key.add(extent.hash());
    key.add(product->primitive->describe());
    key.add(name_of(product.dtype())).add(name_of(scale_type(product)));
    families[key].push_back(product);
  }
  std::erase_if(families, [](const auto& family) { return family.second.size() < kMinSiblings; });
  if (families.empty()) return;
  const SoleReaders readers = find_sole_readers(graph, outputs);
  for (const auto& [key, siblings] : families) merge_quantized(graph, siblings, outputs, readers);
}

}  // namespace fuselage
