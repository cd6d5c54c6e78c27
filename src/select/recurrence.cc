#include "kernels/recurrence/recurrence.h"

#include <algorithm>

#include "graph/views.h"
#include "kernels/recurrence/relay.h"
#include "kernels/recurrence/turns.h"
#include "select/selector.h"

namespace fuselage {
namespace {

// Drivers end shaders that loop for too long, so a long sequence takes several dispatches.
constexpr int64_t kMaxIterations = 49152;

// The weights that one compute unit reads from its cache in the time of a dispatch, and in the time
// that a relay takes to pass the state on.
constexpr int64_t kBytesInDispatch = 256 << 10;
constexpr int64_t kBytesInRelay = 64 << 10;

constexpr int64_t kShortestRelay = 4;        // since it starts and ends with a dispatch
constexpr int64_t kMostRelayWeights = 128;   // in each thread's registers
constexpr int64_t kResidentWeights = 16384;  // vectors of gates, in a compute unit's registers

int sequences_in_tile(int preferred, Selector& s) {
  return static_cast<int>(s.number("recurrence.sequences", {1, 4, 8}, preferred));
}

int64_t typical_groups(Value layer, const CellTiling& tiling) {
  return layer.dim(1).typical() * ceil_div(layer.dim(2).typical(), tiling.sequences).hint() *
         ceil_div(layer.dim(3), tiling.units).hint();
}

Value in_turns(Value layer, Selector& s) {
  const auto with = [&](int sequences) {
    return [&, sequences] {
      CellTiling tiling{sequences_in_tile(sequences, s), 16};
      const bool many = typical_groups(layer, tiling) >= s.target.groups_to_fill(2);
      tiling.units = static_cast<int>(s.number("recurrence.units", {4, 8, 16, 32}, many ? 16 : 8));
      while (tiling.partial_sum_bytes() > s.target.max_workgroup_bytes) tiling.sequences /= 2;
      return s.use(layer, recurrence_in_turns(tiling));
    };
  };
  const Dim one = at_least(1, layer.dim(2));
  const Dim many = at_least(layer.dim(2), 16);
  return s.either(layer, {{one, with(1)}, {1 - one - many, with(4)}, {many, with(8)}});
}

// The sizes of tile whose weights fit in registers, and whose workgroups all run at once.
std::vector<int64_t> relay_units(int64_t hidden, const Target& target) {
  std::vector<int64_t> fitting;
  for (const int units : {8, 16, 32}) {
    if (target.patience > 0 && hidden <= int64_t{units} * target.compute_units &&
        RelayLayout({1, units}, hidden).weights_per_thread() <= kMostRelayWeights) {
      fitting.push_back(units);
    }
  }
  return fitting;
}

Value in_relay(Value layer, Selector& s) {
  const int64_t hidden = layer.dim(3).hint();
  const std::vector<int64_t> fitting = relay_units(hidden, s.target);
  const auto with = [&](int sequences) {
    return [&, sequences] {
      CellTiling tiling{sequences_in_tile(sequences, s), 0};
      const auto narrowest = std::find_if(fitting.begin(), fitting.end() - 1, [&](int64_t units) {
        return typical_groups(layer, {tiling.sequences, static_cast<int>(units)}) <=
               s.target.compute_units;
      });
      tiling.units = static_cast<int>(s.number("recurrence.units", fitting, *narrowest));
      while (RelayLayout(tiling, hidden).workgroup_bytes > s.target.max_workgroup_bytes)
        tiling.sequences /= 2;
      return s.use(layer, recurrence_in_relay(tiling));
    };
  };
  // Each sequence has its own copy of the weights for as long as there is room for them all.
  const Dim copies = s.target.compute_units * kResidentWeights / (hidden * hidden) / layer.dim(1);
  const Dim apart = at_least(greatest(copies, 1), layer.dim(2));
  return s.either(layer, {{apart, with(1)}, {1 - apart, with(4)}});
}

std::string choose_form(Value layer, Selector& s) {
  const int64_t bytes =
      product(layer->operands[kWeights].extents).typical() / layer.dim(1).typical() * 4;
  std::vector<std::string> forms = {"workgroup", "turns"};
  std::string preferred = forms[bytes > kBytesInDispatch ? 1 : 0];
  if (!is_gated(*layer.node()) && !relay_units(layer.dim(3).hint(), s.target).empty()) {
    forms.emplace_back("relay");
    const Dim steps = layer.dim(0) - 2;
    if (bytes > kBytesInRelay && (!steps.is_constant() || steps >= kShortestRelay))
      preferred = forms.back();
  }
  return s.name("recurrence", forms, preferred);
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
  if (node.dim(0) > 2) {
    const std::string form = choose_form(node, s);
    if (form == "turns") return in_turns(node, s);
    if (form == "relay") return in_relay(node, s);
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
