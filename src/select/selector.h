// What the selection of one primitive works with, and the list of those selections.
#pragma once

#include "kernels/variants.h"
#include "select/select.h"

namespace fuselage {

class Selector {
 public:
  Selector(Graph& graph, const Target& target, const Rates& rates, const ForcedChoices& forced)
      : graph(graph), target(target), rates(rates), forced_(forced) {}

  // These record a choice, and give the preferred candidate unless another is forced.
  size_t position(std::string_view setting, std::vector<std::string> candidates, size_t preferred);
  std::string name(std::string_view setting, std::vector<std::string> candidates,
                   std::string_view preferred);
  int64_t number(std::string_view setting, const std::vector<int64_t>& candidates,
                 int64_t preferred);
  // These two may be preferred by size, and then give a size.
  Dim power_of_two(std::string_view setting, int64_t most, const Dim& preferred);
  Dim when(std::string_view setting, const Dim& preferred) {
    return by_size(setting, {0, 1}, preferred);
  }
  bool flag(std::string_view setting, bool preferred) {
    return number(setting, {0, 1}, preferred ? 1 : 0) == 1;
  }

  // For a setting that is not a choice, and exists only to be forced.
  bool is_forced(std::string_view setting, std::string_view value) const {
    const auto found = forced_.find(setting);
    return found != forced_.end() && found->second == value;
  }

  // Settles a node whose kernel takes its operands as they are.
  Value use(Value node, KernelPtr kernel);

  struct Alternative {
    Dim when;  // 1 or 0. In each run it is 1 for exactly one alternative.
    std::function<Value()> build;
  };
  // A tensor that each run computes in the way that suits its sizes. Fixed sizes leave one way.
  Value either(DType dtype, const Shape& shape, std::vector<Alternative> alternatives);
  Value either(Value node, std::vector<Alternative> alternatives) {
    return either(node.dtype(), node.shape(), std::move(alternatives));
  }
  // Marks a primitive that only the alternative being built reads.
  Value scratch(Value node);
  // Gives a primitive an epilogue inside an alternative, where the scheduler cannot.
  using Finish = std::function<Expr(const Index& at, const Expr& result)>;
  Value finished(Value value, const Finish& finish);

  Graph& graph;
  const Target& target;
  const Rates& rates;
  std::vector<Choice> choices;
  size_t distinct_products = 0;  // each compiles all its variants

 private:
  Dim by_size(std::string_view setting, const std::vector<int64_t>& candidates,
              const Dim& preferred);
  Value as_one_kernel(Value value);
  std::vector<Variants::Variant> variants_for(Value value, const Dim& when);

  const ForcedChoices& forced_;
  Dim within_ = 1;  // when the alternative being built runs
};

// Each gives the node's value as kernels, maps and simpler primitives, which are selected in turn.
Value select_one(Value node, Selector& s);
Value select_attention(Value node, Selector& s);
Value select_convolution(Value node, Selector& s);
Value select_extreme_position(Value node, Selector& s);
Value select_linear_attention(Value node, Selector& s);
Value select_product(Value node, Selector& s);
Value select_quantized_product(Value node, Selector& s);
Value select_recurrence(Value node, Selector& s);
Value select_reduction(Value node, Selector& s);
Value select_routed_product(Value node, Selector& s);
Value select_rows(Value node, Selector& s);
Value select_scan(Value node, Selector& s);
Value select_scatter(Value node, Selector& s);
Value select_sort(Value node, Selector& s);
Value select_suppression(Value node, Selector& s);

// Whether an attention's queries are few against its keys when one symbol is 1.
bool decodes(const Node& attention);

}  // namespace fuselage
