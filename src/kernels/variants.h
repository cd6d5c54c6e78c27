#pragma once

#include "kernels/kernel.h"

namespace fuselage {

// Several kernels for one tensor, of which each run takes the one that suits its sizes.
struct Variants : Kernel {
  struct Variant {
    Dim when;  // 1 or 0
    // Outside the live graph. It writes the same bytes, and its operands are among ours.
    const Node* node;
    // An epilogue of this variant alone, over the tensor's elements. Arg 0 is the kernel's result.
    std::optional<Operand> finish;
  };

  std::string describe() const override;
  void generate(KernelWriter& kernel) const override;
  bool free_layout() const override;
  bool takes_epilogue() const override;
  int64_t code_copies(const Node& node) const override;

  Dim when_any() const;

  std::vector<Variant> variants;
  std::vector<Operand> operands;
  bool scratch = false;  // it may be that none runs, and then nothing reads the tensor
};

// A node that has none is its own one.
std::vector<Variants::Variant> variants_of(const Node& node);

Value apply_variants(Graph& graph, DType dtype, const Shape& shape,
                     std::vector<Variants::Variant> variants, bool scratch);

}  // namespace fuselage
