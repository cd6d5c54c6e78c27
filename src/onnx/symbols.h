// The numbers that a trace depends on, as symbols.
#pragma once

#include "onnx/trace.h"

namespace fuselage::onnx {

class Symbols {
 public:
  Symbols(const Model& model, Tensors& tensors, Trace& trace)
      : model_(model), tensors_(tensors), trace_(trace) {}

  // A tensor's sizes or elements. All are symbols but for zero sizes and those declared as fixed.
  std::vector<Dim> read(int value, bool contents);
  // Sizes that mean nothing, and may be zero.
  std::vector<Dim> counters(int value);

 private:
  const std::vector<Dim>& probe(int value, bool contents,
                                const std::function<Dim(size_t, int64_t)>& make);
  const std::vector<Dim>& probe(int value, bool contents);
  const DeclaredDim* declared(const Number& number) const;
  void share_by_name(const Number& number, int64_t size);
  Dim resolve(const Number& number);

  const Model& model_;
  Tensors& tensors_;
  Trace& trace_;
  std::map<std::pair<int, bool>, std::vector<Dim>> probed_;
  std::map<std::pair<std::string, int64_t>, Number> named_;
};

// `dim` in terms of the numbers that `definitions` leave free, if it is linear in them.
std::optional<Definition> in_free_numbers(const Dim& dim, const Trace& trace,
                                          const Definitions& definitions);
// The trace's definitions, and those that follow from its guards.
Definitions solve_equalities(const Trace& trace);

}  // namespace fuselage::onnx
