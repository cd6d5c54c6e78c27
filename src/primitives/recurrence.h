// Recurrent layers.
#pragma once

#include "graph/graph.h"

namespace fuselage {

// The hidden state must fit in the least workgroup memory that WebGPU allows.
inline constexpr int64_t kMaxHiddenSize = 4096;

// What one hidden unit knows at one step.
struct CellState {
  Expr direction;
  Expr unit;
  std::vector<Expr> inputs;  // per gate
  std::vector<Expr> sums;    // per gate: the recurrent product
  Expr hidden;
  Expr cell;
};

using CellFormula = std::function<Expr(const CellState&)>;

struct Recurrence {
  Value inputs;   // [steps, directions, batch, gates, hidden], with at most 4 gates
  Value weights;  // [directions, gates, hidden, hidden]
  Value initial;  // [2, directions, batch, hidden]: the hidden state, then the cell
  Value lengths;  // [batch]; later steps leave the state as it is
  CellFormula next_hidden;
  CellFormula next_cell;
  // If set, the last gate's weights multiply this, which sees the other gates, and not the state.
  CellFormula gated_hidden;
};

inline constexpr int kGateLanes = 4;

enum RecurrenceOperand : uint8_t {
  kInputs,
  kInitial,
  kLengths,
  kWeights,
  kNextHidden,
  kNextCell,
  kGatedWeights,
  kGatedHidden,
};

// Gives [2 + steps, directions, batch, hidden]: the last state, then the history. The formulas'
// Args are a vector of inputs, one of sums, and then the hidden state, the cell and the gated sum.
struct RecurrentLayer : Primitive {
  std::string describe() const override { return "recurrence"; }
};

inline bool is_gated(const Node& layer) { return layer.operands.size() > kGatedHidden; }

struct RecurrenceResult {
  Value history;  // [steps, directions, batch, hidden]
  Value last;     // as `initial`
};

RecurrenceResult recur(const Recurrence& recurrence);

}  // namespace fuselage
