// What the selection of one primitive works with, and the list of those selections.
#pragma once

#include "kernels/kernel.h"
#include "select/select.h"

namespace fuselage {

class Selector {
 public:
  Selector(Graph& graph, const Target& target, const ForcedChoices& forced)
      : graph(graph), target(target), forced_(forced) {}

  // These record a choice, and give the preferred candidate unless another is forced.
  size_t position(std::string_view setting, std::vector<std::string> candidates, size_t preferred);
  std::string name(std::string_view setting, std::vector<std::string> candidates,
                   std::string_view preferred);
  int64_t number(std::string_view setting, const std::vector<int64_t>& candidates,
                 int64_t preferred);
  int64_t power_of_two(std::string_view setting, int64_t most, int64_t preferred);
  bool flag(std::string_view setting, bool preferred) {
    return number(setting, {0, 1}, preferred ? 1 : 0) == 1;
  }

  // Settles a node whose kernel takes its operands as they are.
  Value use(Value node, KernelPtr kernel);

  Graph& graph;
  const Target& target;
  std::vector<Choice> choices;

 private:
  const ForcedChoices& forced_;
};

// Each gives the node's value as kernels, maps and simpler primitives, which are selected in turn.
Value select_attention(Value node, Selector& s);
Value select_convolution(Value node, Selector& s);
Value select_product(Value node, Selector& s);
Value select_quantized_product(Value node, Selector& s);
Value select_recurrence(Value node, Selector& s);
Value select_reduction(Value node, Selector& s);
Value select_rows(Value node, Selector& s);
Value select_scan(Value node, Selector& s);
Value select_sort(Value node, Selector& s);
Value select_suppression(Value node, Selector& s);

}  // namespace fuselage
