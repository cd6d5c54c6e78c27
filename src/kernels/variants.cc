#include "kernels/variants.h"

#include <algorithm>

#include "base/error.h"

namespace fuselage {
namespace {

bool same_operand(const Operand& a, const Operand& b) {
  return a.body.same_as(b.body) &&
         std::ranges::equal(a.extents, b.extents, {}, &Dim::hash, &Dim::hash);
}

const Kernel& kernel_of(const Variants::Variant& variant) { return *as<Kernel>(*variant.node); }

}  // namespace

std::string Variants::describe() const {
  std::string text = scratch ? "scratch" : "one of";
  for (const Variant& variant : variants)
    text += fmt::format(" [{} if {:x}]", kernel_of(variant).describe(), variant.when.hash().low);
  return text;
}

void Variants::generate(KernelWriter& /*kernel*/) const {
  fail(ErrorKind::Internal, "variants are generated one by one");
}

bool Variants::free_layout() const {
  return std::ranges::all_of(variants, [&](const Variant& variant) {
    return kernel_of(variant).free_layout() &&
           variant.node->shape.size() == variants[0].node->shape.size();
  });
}

bool Variants::takes_epilogue() const {
  return !scratch && std::ranges::all_of(variants, [](const Variant& variant) {
    return kernel_of(variant).takes_epilogue();
  });
}

int64_t Variants::code_copies(const Node& /*node*/) const {
  int64_t copies = 0;
  for (const Variant& variant : variants)
    copies = std::max(copies, kernel_of(variant).code_copies(*variant.node));
  return copies;
}

bool Variants::takes_updates_to(size_t operand) const {
  for (const Variant& variant : variants) {
    for (size_t own = 0; own < variant.node->operands.size(); ++own) {
      if (same_operand(variant.node->operands[own], operands[operand]) &&
          !kernel_of(variant).takes_updates_to(own))
        return false;
    }
  }
  return true;
}

Value apply_variants(Graph& graph, DType dtype, const Shape& shape,
                     std::vector<Variants::Variant> variants, bool scratch) {
  const auto kernel = std::make_shared<Variants>();
  for (const Variants::Variant& variant : variants) {
    const auto earlier = std::ssize(kernel->operands);
    for (Operand operand : variant.node->operands) {
      const auto is_same = [&](const Operand& other) { return same_operand(operand, other); };
      if (std::any_of(kernel->operands.begin(), kernel->operands.begin() + earlier, is_same))
        continue;
      // Only one variant runs, so the others' reads are no reason to store what they read.
      if (scratch) operand.rereads = 0;
      kernel->operands.push_back(std::move(operand));
    }
  }
  kernel->variants = std::move(variants);
  kernel->scratch = scratch;
  return graph.apply(kernel, dtype, shape, kernel->operands);
}

}  // namespace fuselage
