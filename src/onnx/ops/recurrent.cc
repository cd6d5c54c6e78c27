// RNN, GRU and LSTM.
#include "onnx/lowering.h"
#include "onnx/ops/named_activation.h"
#include "primitives/product.h"
#include "primitives/recurrence.h"

namespace fuselage::onnx {
namespace {

enum RecurrentInput : uint8_t { kX, kW, kR, kB, kLengths, kHidden, kCell, kPeepholes };

int direction_count(const Node& node) {
  return node.text("direction", "forward") == "bidirectional" ? 2 : 1;
}

// The functions that the specification calls f, g and h, for each direction.
class Activations {
 public:
  explicit Activations(const Node& node) : clip_(node.real("clip", kInfinity)) {
    std::vector<std::string> defaults = {"Tanh"};
    if (node.op != "RNN") defaults.insert(defaults.begin(), "Sigmoid");
    if (node.op == "LSTM") defaults.emplace_back("Tanh");
    count_ = defaults.size();
    if (direction_count(node) == 2) defaults = join(defaults, defaults);
    std::vector<std::string> names = node.texts("activations", defaults);
    require(names.size() >= defaults.size(), "there must be {} activations", defaults.size());
    names.resize(defaults.size());
    const std::vector<float> alphas = node.reals("activation_alpha");
    const std::vector<float> betas = node.reals("activation_beta");
    size_t next_alpha = 0;
    size_t next_beta = 0;
    for (const std::string& name : names) {
      NamedActivation& f = functions_.emplace_back(activation_named(name));
      if (f.parameter_count > 0 && next_alpha < alphas.size()) f.alpha = alphas[next_alpha++];
      if (f.parameter_count > 1 && next_beta < betas.size()) f.beta = betas[next_beta++];
    }
  }

  Expr apply(size_t which, const CellState& s, const Expr& x) const {
    return select(s.direction < 1, functions_[which](x),
                  functions_[functions_.size() - count_ + which](x));
  }
  Expr gate(size_t which, const CellState& s, const Expr& x) const {
    return apply(which, s, clip_ < kInfinity ? clamp(x, -clip_, clip_) : x);
  }

 private:
  float clip_;
  size_t count_;
  std::vector<NamedActivation> functions_;
};

// Runs the layer whose formulas `r` holds. The recurrent biases of the first `folded_biases` gates
// are added to the inputs; any others are left to the formulas.
void run_layer(Lowering& c, int gates, int folded_biases, Recurrence r) {
  const bool batch_first = c.node.flag("layout");
  const auto time_first = [&](size_t index) {
    return batch_first ? move_axis(c.input(index), 1, 0) : c.input(index);
  };
  require(c.input(kX).rank() == 3, "X must have rank 3");
  const Value x = time_first(kX);
  const Dim steps = x.dim(0);
  const Dim batch = x.dim(1);
  const Dim hidden = c.node.integer("hidden_size");
  const int directions = direction_count(c.node);
  const Dim width = hidden * gates;
  const Shape state = {directions, batch, hidden};
  require_shape(c.input(kW), {directions, width, x.dim(2)}, "W");
  require_shape(c.input(kR), {directions, width, hidden}, "R");
  if (c.has_input(kB)) require_shape(c.input(kB), {directions, width * 2}, "B");
  if (c.has_input(kLengths)) require_shape(c.input(kLengths), {batch}, "sequence_lens");
  if (c.has_input(kPeepholes)) require_shape(c.input(kPeepholes), {directions, hidden * 3}, "P");

  r.lengths = c.graph.map(DType::I32, {batch}, [&](const Index& i) {
    if (!c.has_input(kLengths)) return Expr(steps);
    const Expr length = c.input(kLengths).at(i);
    return check(clamp(length, 0, steps), (length >= 0) & (length <= steps), c.graph.origin());
  });
  const auto length = [&](const Expr& sequence) {
    return c.has_input(kLengths) ? cast(Type::Index, r.lengths.at({sequence})) : Expr(steps);
  };
  // Maps the steps of a direction to times, and back.
  const auto turn = [&](const Index& i) {
    const Expr backward = c.node.text("direction", "forward") == "reverse" ? true : i[1] > 0;
    return select(backward, max(length(i[2]) - 1 - i[0], 0), i[0]);
  };

  const Value w = reshape(c.input(kW), {width * directions, x.dim(2)});
  const Value products =
      matmul(x, transpose(w, {1, 0}), DType::F32, {.half_operands = x.dtype() == DType::F16});
  const Value biased = c.graph.map(
      DType::F32, {steps, batch, directions, gates, hidden},
      [&](const Index& i) {
        const Expr row = i[3] * hidden + i[4];
        const Expr sum = products.at({i[0], i[1], i[2] * width + row});
        if (!c.has_input(kB)) return sum;
        return sum + c.input(kB).at({i[2], row}) +
               c.input(kB).at({i[2], row + width}, i[3] < folded_biases);
      },
      Placement::Stored);
  r.inputs =
      c.graph.map(DType::F32, {steps, directions, batch, gates, hidden},
                  [&](const Index& i) { return biased.at({turn(i), i[2], i[1], i[3], i[4]}); });
  r.weights = reshape(c.input(kR), {directions, gates, hidden, hidden});
  const auto initial = [&](size_t index) {
    if (!c.has_input(index)) return fill(c.graph, x.dtype(), join({1}, state), 0);
    require_shape(time_first(index), state, "an initial state");
    return reshape(time_first(index), join({1}, state));
  };
  r.initial = concat({initial(kHidden), initial(kCell)}, 0);

  const RecurrenceResult result = recur(r);
  const Value y = c.graph.map(x.dtype(), join({steps}, state), [&](const Index& i) {
    return result.history.at({turn(i), i[1], i[2], i[3]}, i[0] < length(i[2]));
  });
  c.set(0, batch_first ? move_axis(y, 2, 0) : y);
  for (const int which : {0, 1}) {
    const Value last = c.graph.map(x.dtype(), state, [&](const Index& i) {
      return result.last.at(join({Expr(which)}, i), length(i[1]) > 0);
    });
    c.set(1 + which, batch_first ? move_axis(last, 1, 0) : last);
  }
}

void rnn(Lowering& c) {
  const Activations f(c.node);
  run_layer(c, 1, 1, {.next_hidden = [&](const CellState& s) {
              return f.gate(0, s, s.inputs[0] + s.sums[0]);
            }});
}

// The gates are update, reset and candidate.
void gru(Lowering& c) {
  const Activations f(c.node);
  const bool resets_product = c.node.integer("linear_before_reset", 0) != 0;
  const auto gate = [&](const CellState& s, int at) {
    return f.gate(0, s, s.inputs[at] + s.sums[at]);
  };
  Recurrence r;
  if (!resets_product) r.gated_hidden = [&](const CellState& s) { return gate(s, 1) * s.hidden; };
  r.next_hidden = [&](const CellState& s) {
    Expr sum = s.sums[2];
    if (resets_product && c.has_input(kB))
      sum = sum + c.input(kB).at({s.direction, s.unit + 5 * c.node.integer("hidden_size")});
    const Expr candidate = f.gate(1, s, s.inputs[2] + (resets_product ? sum * gate(s, 1) : sum));
    return (1.0F - gate(s, 0)) * candidate + gate(s, 0) * s.hidden;
  };
  run_layer(c, 3, resets_product ? 2 : 3, r);
}

// The gates are input, output, forget and candidate.
void lstm(Lowering& c) {
  const Activations f(c.node);
  const auto gate = [&](const CellState& s, int at, const Expr& cell) {
    const Expr sum = s.inputs[at] + s.sums[at];
    if (!c.has_input(kPeepholes)) return f.gate(0, s, sum);
    const Expr row = s.unit + at * c.node.integer("hidden_size");
    return f.gate(0, s, sum + c.input(kPeepholes).at({s.direction, row}) * cell);
  };
  Recurrence r;
  r.next_cell = [&](const CellState& s) {
    const Expr input = gate(s, 0, s.cell);
    const Expr forget = c.node.flag("input_forget") ? 1.0F - input : gate(s, 2, s.cell);
    return forget * s.cell + input * f.gate(1, s, s.inputs[3] + s.sums[3]);
  };
  r.next_hidden = [&](const CellState& s) {
    const Expr cell = r.next_cell(s);
    return gate(s, 1, cell) * f.apply(2, s, cell);
  };
  run_layer(c, 4, 4, r);
}

Reason check_layer(const Node& node) {
  [[maybe_unused]] const Activations activations(node);
  const int64_t hidden = node.integer("hidden_size");
  if (hidden > 0 && hidden <= kMaxHiddenSize) return {};
  return fmt::format("hidden_size {} is not between 1 and {}", hidden, kMaxHiddenSize);
}

}  // namespace

void add_recurrent(OperatorTable& t) {
  const auto add_layer = [&](std::string_view name, void (*lower)(Lowering&)) -> Operator& {
    Operator& layer = t.add(name, lower).opsets(7, 22);
    layer.decline = check_layer;
    return layer.reads(
        "activation_alpha activation_beta activations=* clip "
        "direction=forward|reverse|bidirectional hidden_size layout?");
  };
  add_layer("GRU", gru).ports(6, 2).reads("linear_before_reset");
  add_layer("LSTM", lstm).ports(8, 3).reads("input_forget?");
  add_layer("RNN", rnn).ports(6, 2);
}

}  // namespace fuselage::onnx
