#include "kernels/quantized/matvec.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kMaxChunk = 32;  // codes that a thread takes from a column in one step

// kResult is a function of each matrix's product. Every matrix has the last three.
enum QuantizedOperand : uint8_t { kInput, kGain, kFactor, kResult, kWords, kScale, kZero };
constexpr int kOperandsPerMatrix = 3;
constexpr int kMaxGateLength = 12;  // maps between two products and what they make together

// An input of the form x * factor(sum of x^2) * gain, as an RMS normalisation gives.
struct Normalized {
  Operand x;
  Expr gain;    // over the same coordinates
  Expr factor;  // of Arg 0
};

std::optional<Normalized> as_normalized(Value input) {
  const Index at = coordinates(input.shape());
  Expr body = input.at(at);
  if (body->op == Op::Load && body->node->kind == Node::Kind::Map) body = inline_load(body);
  if (body->op != Op::Mul) return {};
  for (const int side : {0, 1}) {
    const Expr& load = body->args[side];
    if (load->op != Op::Load || !load->node->primitive) continue;
    const Node& norm = *load->node;
    if (norm.primitive->describe() != "rms_norm" || norm.shape != input.shape() ||
        !load.same_as(Value(&norm).at(at))) {
      continue;
    }
    return Normalized{norm.operands.front(), body->args[1 - side],
                      substitute(norm.operands.back().body, {}, {1.0F, Expr::arg(0, Type::F32)})};
  }
  return {};
}

int matrix_count(const Node& node) {
  return static_cast<int>(node.operands.size() - kWords) / kOperandsPerMatrix;
}

int usable_subgroup(const Target& target) {
  return target.subgroup_size > 64 ? 1 : std::max(target.subgroup_size, 1);
}

struct VectorWork {
  int bits;
  int chunk;
  int64_t chunks;
  int64_t columns;
  int rows;
  int matrices;
  bool integers;
};

// What a workgroup and its threads take on. The names are those of matvec.wgsl.
struct Teams {
  int subgroup;
  int lanes;
  int threads;
  int rows;
  int steps = 1;
  int columns = 1;

  int width() const { return threads / lanes * columns; }
};

int64_t shared_bytes(const VectorWork& work, const Teams& t) {
  const int chunk = work.chunk * (work.integers ? 2 : 4) + 16;
  return int64_t{t.rows} *
         (t.lanes * t.steps * chunk + t.threads / t.subgroup * (work.matrices * t.columns + 1) * 4);
}

// Each thread asks for as many weights at once as its registers hold, which hides their latency.
Teams choose_teams(const VectorWork& work, const Target& target) {
  constexpr int kWordsInFlight = 32;
  const int loads = kWordsInFlight / std::max(work.chunk * work.bits / 32, 4) / work.matrices;
  const int subgroup = usable_subgroup(target);
  Teams teams{subgroup, std::max(subgroup, 32), 256, work.rows};
  while (teams.rows > 1 && shared_bytes(work, teams) > target.max_workgroup_bytes) teams.rows /= 2;
  const auto double_while = [&](int Teams::* setting, const auto& wanted) {
    for (Teams larger = teams; wanted(); teams = larger) {
      larger.*setting *= 2;
      if (larger.steps * larger.columns > loads || larger.threads > target.max_workgroup_threads ||
          shared_bytes(work, larger) > target.max_workgroup_bytes) {
        return;
      }
    }
  };
  const auto groups = [&] { return work.columns / teams.width(); };
  double_while(&Teams::steps, [&] { return int64_t{teams.steps} * teams.lanes < work.chunks; });
  // A long input takes longer to prepare, so more teams share it.
  double_while(&Teams::threads, [&] {
    return teams.threads < 512 && teams.steps * teams.rows > 4 &&
           groups() >= target.groups_to_fill(2);
  });
  double_while(&Teams::columns, [&] {
    return teams.columns < 4 && groups() >= target.groups_to_fill(teams.rows > 1 ? 2 : 3);
  });
  return teams;
}

// A workgroup sees whole rows of the input, so it can also normalise them, which saves a dispatch;
// so does taking two matrices that gate each other.
class QuantizedVectorProduct : public Primitive {
 public:
  QuantizedVectorProduct(int bits, int64_t block_size, bool integers, bool normalizes)
      : bits_(bits), block_size_(block_size), integers_(integers), normalizes_(normalizes) {}

  std::string describe() const override {
    return fmt::format("matvec {} bits, blocks of {}{}{}", bits_, block_size_,
                       integers_ ? ", integer" : "", normalizes_ ? ", normalising" : "");
  }

  void generate(KernelWriter& kernel) const override {
    const Dim rows = kernel.node().shape[0];
    const Dim columns = kernel.node().shape[1];
    const Dim depth = kernel.operand(kInput).extents[1];
    const int matrices = matrix_count(kernel.node());
    const int64_t chunks = ceil_div(depth, chunk()).pin();
    const Teams teams = choose_teams(
        {bits_, chunk(), chunks, columns.hint(), rows.is(1) ? 1 : 4, matrices, integers_},
        kernel.target());
    const int pass_octets = teams.lanes * teams.steps * chunk() / 8;
    const Dim row_teams = ceil_div(rows, teams.rows);
    const Dim column_groups = ceil_div(columns, teams.width());
    const Dim padded_rows = row_teams * teams.rows;
    const Dim padded_columns = column_groups * teams.width();
    const Dim padded_octets = ceil_div(chunks, teams.lanes * teams.steps) * pass_octets;

    for (const auto& [name, operand] : {std::pair("input", kInput), {"gain", kGain}}) {
      kernel.function(name, {{padded_rows, padded_octets}}, Type::F32, 8,
                      [&](const Index& p, int lane) {
                        const Expr k = p[1] * 8 + lane;
                        return kernel.read(operand, {min(p[0], rows - 1), k}, k < depth);
                      });
      kernel.split_off_fetches();
    }
    for (int matrix = 0; matrix < matrices; ++matrix)
      write_loaders(kernel, matrix, {{padded_columns, chunks}});
    const Signature squares{{}, Type::F32, 1};
    kernel.function("norm_factor", squares, Type::F32, 1, [&](const Index&, int) {
      return kernel.read(kFactor, {}, true, {squares.value(0)});
    });
    const Signature sums{{padded_rows, padded_columns / 2}, Type::F32, 4};
    kernel.store("store", sums, 2, [&](const Index& p, int lane) {
      const Expr column = p[1] * 2 + lane;
      return Element{p[0] * columns + column,
                     kernel.read(kResult, {}, true, {sums.value(lane), sums.value(2 + lane)}),
                     (p[0] < rows) & (column < columns)};
    });

    kernel.set("BITS", bits_);
    kernel.set("NIBBLES", static_cast<int>(bits_ == 4));
    kernel.set("INTEGERS", static_cast<int>(integers_));
    kernel.set("CHUNKS", chunks);
    kernel.set("OCTETS", chunk() / 8);
    kernel.set("THREADS", teams.threads);
    kernel.set("LANES", teams.lanes);
    kernel.set("STEPS", teams.steps);
    kernel.set("TURNS", ceil_div(pass_octets, teams.threads));
    kernel.set("SUBGROUP", teams.subgroup);
    kernel.set("SUBGROUPS", static_cast<int>(teams.subgroup > 1));
    kernel.set("ROWS", teams.rows);
    kernel.set("COLUMNS", teams.columns);
    kernel.set("MATRICES", matrices);
    kernel.set("ROW_TEAMS", row_teams);
    kernel.set("NORMALIZES", static_cast<int>(normalizes_));
    kernel.launch("quantized/matvec.wgsl", row_teams * column_groups);
  }

 private:
  int chunk() const { return static_cast<int>(std::min<int64_t>(block_size_, kMaxChunk)); }

  void write_loaders(KernelWriter& kernel, int matrix, const Signature& at) const {
    const Dim last_column = kernel.node().shape[1] - 1;
    const int shift = matrix * kOperandsPerMatrix;
    const int words = chunk() * bits_ / 32;
    // Always 8 lanes, so that the template can index every case alike.
    kernel.function(
        fmt::format("load_words{}", matrix), at, Type::U32, 8, [&](const Index& p, int lane) {
          if (lane >= words) return zero(Type::U32);
          return kernel.read(kWords + shift, {min(p[0], last_column), p[1] * words + lane});
        });
    kernel.function(fmt::format("block{}", matrix), at, Type::F32, 2,
                    [&](const Index& p, int lane) {
                      return kernel.read((lane == 0 ? kScale : kZero) + shift,
                                         {min(p[0], last_column), p[1] / (block_size_ / chunk())});
                    });
    kernel.split_off_fetches();
  }

  int bits_;
  int64_t block_size_;
  bool integers_;
  bool normalizes_;
};

bool takes_integers(DType dtype, const QuantizedMatrix& w, const Target& target) {
  return w.may_round_input && dtype == DType::F16 && w.bits >= 4 && target.byte_dots &&
         usable_subgroup(target) >= kMaxChunk / 8;
}

bool can_pair(const Node& a, const Node& b) {
  const auto same = [&](int operand) {
    return a.operands[operand].body.same_as(b.operands[operand].body);
  };
  const Target& target = a.graph->target();
  std::set<const Node*> bound;
  for (const Expr& load : join(loads_of(a), loads_of(b))) bound.insert(load->node);
  int bindings = 2;  // the result and the fault flag
  for (const Node* node : bound) bindings += window_count(*node, target);
  return a.primitive->describe() == b.primitive->describe() && same(kInput) && same(kGain) &&
         same(kFactor) && bindings <= target.max_storage_buffers;
}

}  // namespace

Value join_gate(Value x) {
  const Index at = coordinates(x.shape());
  std::vector<const Node*> products;
  int maps = 0;
  bool matches = x.dim(0).is(1);
  std::function<Expr(const Expr&)> open = [&](const Expr& load) {
    if (load->op != Op::Load || !matches) return load;
    const Node& node = *load->node;
    if (node.kind == Node::Kind::Map && ++maps <= kMaxGateLength)
      return rewrite(inline_load(load), open);
    matches = dynamic_cast<const QuantizedVectorProduct*>(node.primitive.get()) != nullptr &&
              matrix_count(node) == 1 && node.shape == x.shape() &&
              load.same_as(Value(&node).at(at));
    if (std::ranges::count(products, &node) == 0) products.push_back(&node);
    return Expr::arg(static_cast<int>(&node != products[0]), Type::F32);
  };
  const Expr result = rewrite(x.at(at), open);
  if (!matches || products.size() != 2 || result->vars != 0 ||
      !can_pair(*products[0], *products[1]))
    return x;
  std::vector<Operand> operands = join(products[0]->operands, part(products[1]->operands, kWords));
  operands[kResult].body = result;
  return x.graph().kernel(products[0]->primitive, x.dtype(), x.shape(), std::move(operands));
}

Value multiply_few_rows(Value x, const QuantizedMatrix& w) {
  const Dim columns = w.words.dim(0);
  const auto by_block = [&](const BlockElement& element) {
    return Operand({columns, ceil_div(x.dim(1), w.block_size)},
                   [&](const Index& i) { return element(i[0], i[1]); });
  };
  const int64_t rereads = 2 + columns.hint() / 8;
  const std::optional<Normalized> norm = as_normalized(x);
  return x.graph().kernel(
      std::make_shared<QuantizedVectorProduct>(
          w.bits, w.block_size, takes_integers(x.dtype(), w, x.graph().target()), norm.has_value()),
      x.dtype(), {x.dim(0), columns},
      {Operand(
           x.shape(), [&](const Index& i) { return norm ? norm->x.at(i) : x.at(i); }, rereads),
       Operand(
           x.shape(), [&](const Index&) { return norm ? norm->gain : 1.0F; }, rereads),
       Operand({}, [&](const Index&) { return norm ? norm->factor : 1.0F; }),
       Operand({}, [](const Index&) { return Expr::arg(0, Type::F32); }),
       Operand(w.words.shape(), [&](const Index& i) { return w.words.at(i); }), by_block(w.scale),
       by_block(w.zero)});
}

}  // namespace fuselage
