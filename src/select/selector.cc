#include "select/selector.h"

#include <algorithm>
#include <utility>

#include "graph/views.h"
#include "kernels/reduce/reduce.h"

namespace fuselage {

size_t Selector::position(std::string_view setting, std::vector<std::string> candidates,
                          size_t preferred) {
  if (const auto forced = forced_.find(setting); forced != forced_.end()) {
    const auto found = std::ranges::find(candidates, forced->second);
    if (found != candidates.end()) preferred = found - candidates.begin();
  }
  choices.push_back(
      {graph.origin(), std::string(setting), candidates.at(preferred), std::move(candidates)});
  return preferred;
}

std::string Selector::name(std::string_view setting, std::vector<std::string> candidates,
                           std::string_view preferred) {
  const size_t at = std::ranges::find(candidates, preferred) - candidates.begin();
  position(setting, std::move(candidates), at);
  return choices.back().chosen;
}

int64_t Selector::number(std::string_view setting, const std::vector<int64_t>& candidates,
                         int64_t preferred) {
  std::vector<std::string> names;
  for (const int64_t candidate : candidates) names.push_back(std::to_string(candidate));
  return candidates[position(setting, std::move(names),
                             std::ranges::find(candidates, preferred) - candidates.begin())];
}

Dim Selector::by_size(std::string_view setting, const std::vector<int64_t>& candidates,
                      const Dim& preferred) {
  if (preferred.is_constant()) return number(setting, candidates, preferred.hint());
  std::vector<std::string> names;
  for (const int64_t candidate : candidates) names.push_back(std::to_string(candidate));
  names.emplace_back("by size");
  const size_t at = position(setting, std::move(names), candidates.size());
  return at < candidates.size() ? candidates[at] : preferred;
}

Dim Selector::power_of_two(std::string_view setting, int64_t most, const Dim& preferred) {
  std::vector<int64_t> powers;
  for (int64_t power = 1; power <= most; power *= 2) powers.push_back(power);
  return by_size(setting, powers, preferred);
}

Value Selector::use(Value node, KernelPtr kernel) {
  if (!within_.is(1)) node = graph.preserve(node);
  graph.assign(node, std::move(kernel));
  return node;
}

Value Selector::as_one_kernel(Value value) {
  if (value->primitive)
    return as<Kernel>(*value.node()) != nullptr ? value : as_one_kernel(select_one(value, *this));
  const Expr position = Expr::var(0, value.size());
  const Expr element = value.at_flat(position);
  if (const Value source(element->node);
      source && source->primitive && source.dtype() == value.dtype() &&
      source.size().hash() == value.size().hash() && element.same_as(source.at_flat(position))) {
    return as_one_kernel(source);  // a reshape
  }
  // As a sum of one term, since a map takes no epilogue.
  const Operand term(join(value.shape(), {1}),
                     [&](const Index& i) { return value->operands[0].at(part(i, 0, -1)); });
  return graph.apply(reduce_kernel(Reducer::Sum, std::nullopt), value.dtype(), value.shape(),
                     {term});
}

std::vector<Variants::Variant> Selector::variants_for(Value value, const Dim& when) {
  std::vector<Variants::Variant> variants = variants_of(*as_one_kernel(value).node());
  for (Variants::Variant& variant : variants) variant.when = when * variant.when;
  return variants;
}

Value Selector::either(DType dtype, const Shape& shape, std::vector<Alternative> alternatives) {
  std::erase_if(alternatives,
                [](const Alternative& alternative) { return alternative.when.is(0); });
  if (alternatives.size() == 1) return alternatives[0].build();
  const Dim outer = within_;
  std::vector<Variants::Variant> variants;
  for (const auto& [when, build] : alternatives) {
    within_ = outer * when;
    std::ranges::move(variants_for(build(), when), std::back_inserter(variants));
  }
  within_ = outer;
  return apply_variants(graph, dtype, shape, std::move(variants), false);
}

Value Selector::scratch(Value node) {
  if (within_.is(1)) return node;
  return apply_variants(graph, node.dtype(), node.shape(), variants_for(node, within_), true);
}

Value Selector::finished(Value value, const Finish& finish) {
  const Operand epilogue(value.shape(), [&](const Index& i) {
    return finish(i, Expr::arg(0, compute_type(value.dtype())));
  });
  std::vector<Variants::Variant> variants = variants_for(value, 1);
  for (Variants::Variant& variant : variants) variant.finish = epilogue;
  return apply_variants(graph, value.dtype(), value.shape(), std::move(variants), false);
}

}  // namespace fuselage
