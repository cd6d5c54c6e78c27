#include "kernels/recurrence/recurrence.h"

#include "graph/views.h"
#include "select/selector.h"

namespace fuselage {
namespace {

// Drivers end shaders that loop for too long, so a long sequence takes several dispatches.
constexpr int64_t kMaxIterations = 49152;

Value run_steps(Value layer, Value state, const Dim& start, const Dim& count) {
  std::vector<Operand> operands = layer->operands;
  const Operand& inputs = layer->operands[kInputs];
  operands[kInputs] = Operand(join({count}, part(inputs.extents, 1)), [&](Index i) {
    i[0] = i[0] + start;
    return inputs.at(i);
  });
  operands[kInitial] = Operand(state);
  operands[kLengths].body = operands[kLengths].body - start;
  return layer.graph().apply(recurrence_kernel(), DType::F32,
                             join({count + 2}, part(layer.shape(), 1)), std::move(operands));
}

}  // namespace

Value select_recurrence(Value node, Selector& s) {
  const int64_t longest = kMaxIterations / iterations_per_step(*node.node());
  const Dim steps = node.dim(0) - 2;
  if (steps <= longest) return s.use(node, recurrence_kernel());
  Value state = s.graph.map(DType::F32, node->operands[kInitial]);
  std::vector<Value> history;
  for (Dim start = 0;; start = start + longest) {
    const Dim count = min(steps - start, longest);
    const Value leg = run_steps(node, state, start, count);
    state = slice(leg, 0, 0, 2);
    history.push_back(slice(leg, 0, 2, count));
    if (steps - start <= longest) break;
  }
  return concat({state, concat(history, 0)}, 0);
}

}  // namespace fuselage
