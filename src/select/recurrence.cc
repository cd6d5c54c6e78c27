#include "kernels/recurrence/recurrence.h"

#include "graph/views.h"
#include "kernels/recurrence/turns.h"
#include "select/selector.h"

namespace fuselage {
namespace {

// Drivers end shaders that loop for too long, so a long sequence takes several dispatches.
constexpr int64_t kMaxIterations = 49152;

// What one compute unit reads from its cache in the time of a dispatch.
constexpr int64_t kMostWeightBytes = 256 << 10;

Value in_turns(Value layer, Selector& s) {
  const auto with = [&](int sequences) {
    return [&, sequences] {
      TurnTiling tiling{static_cast<int>(s.number("recurrence.sequences", {1, 4, 8}, sequences)),
                        8};
      const int64_t tiles =
          layer.dim(1).typical() * ceil_div(layer.dim(2).typical(), tiling.sequences).hint();
      const bool many = tiles * layer.dim(3).hint() / 16 >= s.target.groups_to_fill(2);
      tiling.units = static_cast<int>(s.number("recurrence.units", {4, 8, 16, 32}, many ? 16 : 8));
      while (tiling.workgroup_bytes() > s.target.max_workgroup_bytes) tiling.sequences /= 2;
      return s.use(layer, recurrence_in_turns(tiling));
    };
  };
  const Dim one = at_least(1, layer.dim(2));
  const Dim many = at_least(layer.dim(2), 16);
  return s.either(layer, {{one, with(1)}, {1 - one - many, with(4)}, {many, with(8)}});
}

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
  if (node->operands.size() <= kGatedHidden && node.dim(0) > 2) {
    const int64_t bytes =
        product(node->operands[kWeights].extents).typical() / node.dim(1).typical() * 4;
    if (s.name("recurrence", {"workgroup", "turns"},
               bytes > kMostWeightBytes ? "turns" : "workgroup") == "turns")
      return in_turns(node, s);
  }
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
