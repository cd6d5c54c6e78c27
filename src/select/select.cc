#include "select/select.h"

#include "base/error.h"
#include "kernels/attention/survey.h"
#include "kernels/map/blocks.h"
#include "kernels/map/map.h"
#include "kernels/reduce/reduce.h"
#include "primitives/attention.h"
#include "primitives/convolution.h"
#include "primitives/extreme.h"
#include "primitives/fft.h"
#include "primitives/linear_attention.h"
#include "primitives/quantized.h"
#include "primitives/random.h"
#include "primitives/recurrence.h"
#include "primitives/routed_product.h"
#include "primitives/rows.h"
#include "primitives/scan.h"
#include "primitives/scatter.h"
#include "primitives/sort.h"
#include "primitives/suppress.h"
#include "select/selector.h"

namespace fuselage {
namespace {

size_t count_distinct_products(const Graph& graph, std::span<const Value> outputs) {
  HashSet distinct;
  for (const Value value : graph.live_nodes(outputs)) {
    const Node& node = *value.node();
    if (!as<Product>(node) && !as<Convolution>(node) && !as<QuantizedProduct>(node)) continue;
    Hash sizes;
    for (const Operand& operand : node.operands) {
      for (const Dim& extent : operand.extents) sizes.add(extent.hash());
    }
    distinct.insert(sizes);
  }
  return distinct.size();
}

}  // namespace

Value select_one(Value value, Selector& s) {
  const Node& node = *value.node();
  if (as<Product>(node)) return select_product(value, s);
  if (as<QuantizedProduct>(node)) return select_quantized_product(value, s);
  if (as<Convolution>(node)) return select_convolution(value, s);
  if (as<SoftmaxAttention>(node)) return select_attention(value, s);
  if (as<Reduction>(node)) return select_reduction(value, s);
  if (as<RowTransform>(node)) return select_rows(value, s);
  if (as<Scan>(node)) return select_scan(value, s);
  if (as<ExtremePosition>(node)) return select_extreme_position(value, s);
  if (as<Scatter>(node)) return select_scatter(value, s);
  if (as<Sort>(node)) return select_sort(value, s);
  if (as<Suppression>(node)) return select_suppression(value, s);
  if (as<RecurrentLayer>(node)) return select_recurrence(value, s);
  if (as<RoutedProduct>(node)) return select_routed_product(value, s);
  if (as<StateAttention>(node)) return select_linear_attention(value, s);
  // The rest have one kernel each.
  if (const auto* ragged = as<RaggedReduction>(node))
    return s.use(value, ragged_reduce_kernel(ragged->reducer));
  if (const auto* survey = as<MaskSurvey>(node)) return s.use(value, mask_survey_kernel(*survey));
  if (as<Butterflies>(node)) {
    const auto size = [&](int axis) { return static_cast<int>(node.shape[axis].hint()); };
    return s.use(
        value, block_map_kernel(
                   {.row_length = 2 * size(3), .rows = size(2), .columns = 2, .abreast = size(3)}));
  }
  if (const auto* noise = as<Noise>(node)) return s.use(value, map_kernel(noise->describe()));
  fail(ErrorKind::Internal, "no kernel computes {}", node.primitive->describe());
}

std::set<int> token_symbols(const Graph& graph, std::span<const Value> outputs) {
  std::set<int> symbols;
  for (const Value value : graph.live_nodes(outputs)) {
    if (as<QuantizedProduct>(*value.node())) symbols.merge(value.dim(0).symbols());
    if (as<SoftmaxAttention>(*value.node()) && decodes(*value.node()))
      symbols.merge((value.dim(0) * value.dim(1)).symbols());
  }
  return symbols;
}

std::vector<Choice> select_kernels(Graph& graph, std::span<const Value> outputs,
                                   const Target& target, const ForcedChoices& forced,
                                   const Rates& rates) {
  Selector selector(graph, target, rates, forced);
  selector.distinct_products = count_distinct_products(graph, outputs);
  for (bool replaced = true; replaced;) {
    replaced = false;
    for (const Value value : graph.live_nodes(outputs)) {
      if (!value->primitive || as<Kernel>(*value.node())) continue;
      graph.set_origin(value->origin);
      const Value selected = select_one(value, selector);
      if (selected.node() == value.node()) continue;
      graph.replace(value, selected);
      replaced = true;
    }
  }
  return std::move(selector.choices);
}

}  // namespace fuselage
