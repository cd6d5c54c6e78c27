#include "graph/bindings.h"

#include <algorithm>

namespace fuselage {
namespace {

// More make a dispatch slow to encode, whatever the device allows.
constexpr int kMaxBindings = 24;

}  // namespace

int page_count(const Node& node, const Target& target) {
  const Dim elements = product(node.shape);
  const int64_t per_page = target.max_binding_bytes * 8 / bit_width(node.dtype);
  return elements <= per_page ? 1 : static_cast<int>(ceil_div(elements, per_page).pin());
}

int BindingBudget::pages(const Node& node) const {
  int& count = pages_[&node];
  return count > 0 ? count : count = page_count(node, target_);
}

bool BindingBudget::allows(const NodeSet& sources, const Node& output) const {
  int bindings = pages(output) + 1;
  for (const Node* source : sources) bindings += pages(*source);
  return bindings <= std::min(target_.max_storage_buffers, kMaxBindings);
}

bool BindingBudget::allows(const Node& node) const {
  NodeSet sources;
  for (const Expr& load : loads_of(node)) sources.insert(load->node);
  return allows(sources, node);
}

}  // namespace fuselage
