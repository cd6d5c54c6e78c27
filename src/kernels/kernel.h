#pragma once

#include <optional>

#include "graph/graph.h"

namespace fuselage {

class KernelWriter;

// Reading or writing an element takes as long as some 64 multiply-adds.
inline Dim work_of_elements(const Node& node) {
  Dim elements = product(node.shape);
  for (const Operand& operand : node.operands) elements = elements + product(operand.extents);
  return ceil_div(elements, 16);
}

// Whether a run's update is small enough that every workgroup of its reader repeating it costs less
// than a dispatch.
inline Dim is_small_update(const Node& update) {
  return at_least(4096, product(update.operands[0].extents));
}

// A primitive as one dispatch, with every setting chosen. It decides nothing by itself.
class Kernel : public Primitive {
 public:
  virtual void generate(KernelWriter& kernel) const = 0;
  // All that `generate` depends on beside the node, if layers that agree in it may share a shader.
  virtual std::optional<Hash> settings() const { return {}; }
  // Whether it can write its axes in any order, through KernelWriter::coords_at.
  virtual bool free_layout() const { return false; }
  // Whether it stores each element once and never reads it, so that consumers can fuse.
  virtual bool takes_epilogue() const { return true; }
  // About how long it takes, in units of 1,024 multiply-adds. It sizes submissions.
  virtual Dim work(const Node& node) const { return work_of_elements(node); }
  // How often it is dispatched in a row. Its template then has TURN.
  virtual Dim turns(const Node& /*node*/) const { return 1; }
  // About how often its shader spells out an operand's expression.
  virtual int64_t code_copies(const Node& /*node*/) const { return 4; }
  // Whether it updates its base with whole vectors, and with the same result however often it runs.
  virtual bool is_repeatable() const { return false; }
  // Whether each of its workgroups can make such updates before it reads this operand.
  virtual bool takes_updates_to(size_t /*operand*/) const { return false; }
};

using KernelPtr = std::shared_ptr<const Kernel>;

}  // namespace fuselage
