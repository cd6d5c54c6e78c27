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
    text += fmt::format(" [{}{} if {:x}]", kernel_of(variant).describe(),
                        variant.finish ? ", finished" : "", variant.when.hash().low);
  return text;
}

void Variants::generate(KernelWriter& /*kernel*/) const {
  fail(ErrorKind::Internal, "variants are generated one by one");
}

bool Variants::free_layout() const {
  return std::ranges::all_of(variants, [&](const Variant& variant) {
    return kernel_of(variant).free_layout() && !variant.finish &&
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

Dim Variants::when_any() const {
  Dim any = 0;
  for (const Variant& variant : variants) any = any + variant.when;
  return any;
}

std::vector<Variants::Variant> variants_of(const Node& node) {
  const Variants* several = as<Variants>(node);
  return several != nullptr ? several->variants : std::vector<Variants::Variant>{{1, &node}};
}

Value apply_variants(Graph& graph, DType dtype, const Shape& shape,
                     std::vector<Variants::Variant> variants, bool scratch) {
  const auto kernel = std::make_shared<Variants>();
  for (const Variants::Variant& variant : variants) {
    const auto earlier = std::ssize(kernel->operands);
    std::vector<Operand> own = variant.node->operands;
    if (variant.finish) own.push_back(*variant.finish);
    for (Operand& operand : own) {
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
