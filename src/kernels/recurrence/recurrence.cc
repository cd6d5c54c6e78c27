#include "kernels/recurrence/recurrence.h"

#include <algorithm>
#include <bit>

#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kLanes = 4;
constexpr int64_t kMaxCellThreads = 256;
constexpr int64_t kMaxUnrolledWeights = 16;
// Drivers end shaders that loop for too long, so a long sequence takes several dispatches.
constexpr int64_t kMaxIterations = 49152;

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

// How the hidden units are spread over a workgroup.
struct Spread {
  explicit Spread(int64_t hidden)
      : threads(std::min<int64_t>(std::bit_ceil(static_cast<uint64_t>(hidden)), kMaxCellThreads)),
        units((hidden + threads - 1) / threads),
        unroll(std::min(hidden, kMaxUnrolledWeights)),
        blocks((hidden + unroll - 1) / unroll) {}

  int64_t threads;
  int64_t units;  // for each thread
  int64_t unroll;
  int64_t blocks;
};

// Gives [2 + steps, directions, batch, hidden]: the last state, then the history.
class Recur : public Primitive {
 public:
  std::string describe() const override { return "recurrence"; }
  bool takes_epilogue() const override { return false; }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const Dim steps = shape[0] - 2;
    const Dim& hidden = shape[3];
    const Spread spread(hidden.hint());
    const bool gated = kernel.node().operands.size() > kGatedHidden;
    const auto gates = [&](const char* name, int operand, const Shape& extents) {
      const Dim count = kernel.operand(operand).extents.back();
      kernel.function(name, {extents}, Type::F32, kLanes, [&](const Index& p, int lane) {
        const Expr inside = operand == kInputs ? Expr(true) : p[1] < hidden;
        return count > lane ? kernel.read(operand, join(p, {lane}), inside) : Expr(0.0F);
      });
    };
    const auto formula = [&](const char* name, int operand) {
      const Signature signature{{shape[1], hidden}, Type::F32, 3 * kLanes};
      std::vector<Expr> args;
      for (int lane = 0; lane < signature.width; ++lane) args.push_back(signature.value(lane));
      kernel.function(name, signature, Type::F32, 1,
                      [&](const Index& p, int) { return kernel.read(operand, p, true, args); });
    };
    const Shape matrix = {shape[1], spread.blocks * spread.unroll, hidden};
    gates("inputs_at", kInputs, {steps, shape[1], shape[2], hidden});
    gates("weights0", kWeights, matrix);
    formula("next_hidden", kNextHidden);
    formula("next_cell", kNextCell);
    if (gated) {
      gates("weights1", kGatedWeights, matrix);
      formula("gated_hidden", kGatedHidden);
    }
    kernel.function("initial", {kernel.operand(kInitial).extents}, Type::F32, 1,
                    [&](const Index& p, int) { return kernel.read(kInitial, p); });
    kernel.function("length_of", {{shape[2]}}, Type::I32, 1,
                    [&](const Index& p, int) { return kernel.read(kLengths, p); });
    const Signature result{shape, Type::F32, 1};
    kernel.store("store", result, 1,
                 [&](const Index& p, int) { return Element{flatten(p, shape), result.value(0)}; });
    kernel.set("GATED", static_cast<int>(gated));
    kernel.set("PRODUCTS", gated ? 2 : 1);
    kernel.set("THREADS", spread.threads);
    kernel.set("UNITS", spread.units);
    kernel.set("UNROLL", spread.unroll);
    kernel.set("BLOCKS", spread.blocks);
    kernel.set("HIDDEN", hidden);
    kernel.set("BATCH", shape[2]);
    kernel.set("STEPS", steps);
    kernel.launch("recurrence/recurrence.wgsl", shape[1] * shape[2]);
  }
};

// Gates `first` up to `first + count` as [directions, source unit, unit, gate], a vector per unit.
Operand packed_weights(Value weights, int64_t first, int64_t count) {
  const Shape shape = {weights.dim(0), weights.dim(3), weights.dim(2), count == 3 ? kLanes : count};
  const Value packed = weights.graph().map(
      weights.dtype(), shape,
      [&](const Index& i) { return weights.at({i[0], i[3] + first, i[2], i[1]}, i[3] < count); },
      Placement::Stored);
  return {shape, [&](const Index& i) { return packed.at(i); }};
}

Value run_stretch(const Recurrence& r, Value initial, const Dim& start, const Dim& steps) {
  const int64_t gates = r.inputs.dim(3).pin();
  const Shape state = part(initial.shape(), 1);
  const auto formula = [&](const CellFormula& body) {
    return Operand({state[0], state[2]}, [&](const Index& i) {
      const auto arg = [](int position) { return Expr::arg(position, Type::F32); };
      CellState cell{i[0], i[1], {}, {}, arg(2 * kLanes), arg(2 * kLanes + 1)};
      for (int gate = 0; gate < gates; ++gate) {
        cell.inputs.push_back(arg(gate));
        cell.sums.push_back(arg(kLanes + gate));
      }
      if (r.gated_hidden) cell.sums.back() = arg(2 * kLanes + 2);
      return body ? body(cell) : cell.cell;
    });
  };
  std::vector<Operand> operands = {
      Operand(join(join({steps}, state), {gates}),
              [&](const Index& i) { return r.inputs.at({i[0] + start, i[1], i[2], i[4], i[3]}); }),
      Operand(initial.shape(), [&](const Index& i) { return initial.at(i); }),
      Operand({state[1]}, [&](const Index& i) { return r.lengths.at(i) - start; }),
      packed_weights(r.weights, 0, r.gated_hidden ? gates - 1 : gates),
      formula(r.next_hidden),
      formula(r.next_cell)};
  if (r.gated_hidden) {
    operands.push_back(packed_weights(r.weights, gates - 1, 1));
    operands.push_back(formula(r.gated_hidden));
  }
  return initial.graph().kernel(std::make_shared<Recur>(), DType::F32, join({steps + 2}, state),
                                std::move(operands));
}

}  // namespace

RecurrenceResult recur(const Recurrence& recurrence) {
  const Spread spread(recurrence.initial.dim(3).pin());
  const int64_t products = recurrence.gated_hidden ? 2 : 1;
  const int64_t longest = kMaxIterations / (spread.units * (products * (spread.blocks + 2) + 4));
  const Dim steps = recurrence.inputs.dim(0);
  Value state = recurrence.initial;
  std::vector<Value> history;
  for (Dim start = 0;; start = start + longest) {
    const bool is_last = steps - start <= longest;
    const Dim count = is_last ? steps - start : longest;
    const Value stretch = run_stretch(recurrence, state, start, count);
    state = slice(stretch, 0, 0, 2);
    history.push_back(slice(stretch, 0, 2, count));
    if (is_last) return {concat(history, 0), state};
  }
}

}  // namespace fuselage
