#include "kernels/quantized/quantized.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/error.h"
#include "graph/views.h"
#include "kernels/matmul/matmul.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kMaxRows = 8;    // beyond this, tiles repay their padding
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

// Reads each weight once for up to four rows. A workgroup sees whole rows of the input, so it can
// also normalise them, which saves a dispatch; so does taking two matrices that gate each other.
class QuantizedVectorProduct : public Primitive {
 public:
  QuantizedVectorProduct(int bits, int64_t block_size, bool normalizes)
      : bits_(bits), block_size_(block_size), normalizes_(normalizes) {}

  std::string describe() const override {
    return fmt::format("matvec {} bits, blocks of {}{}", bits_, block_size_,
                       normalizes_ ? ", normalising" : "");
  }

  void generate(KernelWriter& kernel) const override {
    const Dim rows = kernel.node().shape[0];
    const Dim columns = kernel.node().shape[1];
    const Dim depth = kernel.operand(kInput).extents[1];
    const int matrices = matrix_count(kernel.node());
    const int64_t chunks = ceil_div(depth, chunk()).pin();
    const int subgroup = std::max(kernel.target().subgroup_size, 1);
    const int64_t lanes = std::clamp<int64_t>(
        static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(chunks))), std::max(subgroup, 4),
        subgroup > 1 ? std::min(kernel.target().max_workgroup_threads, 256) : 32);
    const int64_t threads = std::max<int64_t>(lanes, subgroup > 1 ? 256 : 128);
    const int team_rows = rows.is(1) ? 1 : 4;
    const Dim row_teams = ceil_div(rows, team_rows);
    const Dim column_groups = ceil_div(columns, threads / lanes * 4);
    const Dim padded_rows = row_teams * team_rows;
    const Dim padded_columns = column_groups * (threads / lanes * 4);

    for (const auto& [name, operand] : {std::pair("load_input", kInput), {"load_gain", kGain}}) {
      kernel.function(name, {{padded_rows, chunks}}, Type::F32, chunk(),
                      [&](const Index& p, int lane) {
                        const Expr k = p[1] * chunk() + lane;
                        return kernel.read(operand, {min(p[0], rows - 1), k}, k < depth);
                      });
    }
    for (int matrix = 0; matrix < matrices; ++matrix)
      write_loaders(kernel, matrix, {{padded_columns, chunks}});
    const Signature squares{{}, Type::F32, 1};
    kernel.function("norm_factor", squares, Type::F32, 1, [&](const Index&, int) {
      return kernel.read(kFactor, {}, true, {squares.value(0)});
    });
    const Signature sums{{padded_rows, padded_columns / 4}, Type::F32, 8};
    kernel.store("store", sums, 4, [&](const Index& p, int lane) {
      const Expr column = p[1] * 4 + lane;
      return Element{p[0] * columns + column,
                     kernel.read(kResult, {}, true, {sums.value(lane), sums.value(4 + lane)}),
                     (p[0] < rows) & (column < columns)};
    });

    kernel.set("BITS", bits_);
    kernel.set("CHUNKS", chunks);
    kernel.set("CHUNK_QUADS", chunk() / 4);
    kernel.set("THREADS", threads);
    kernel.set("LANES", lanes);
    kernel.set("SUBGROUP", subgroup);
    kernel.set("SUBGROUPS", static_cast<int>(subgroup > 1));
    kernel.set("ROWS", team_rows);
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
    for (const auto& [name, operand] : {std::pair("load_scale", kScale), {"load_zero", kZero}}) {
      kernel.function(
          fmt::format("{}{}", name, matrix), at, Type::F32, 1, [&](const Index& p, int) {
            return kernel.read(operand + shift,
                               {min(p[0], last_column), p[1] / (block_size_ / chunk())});
          });
    }
  }

  int bits_;
  int64_t block_size_;
  bool normalizes_;
};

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

// If the row `x` is an elementwise function of two products of one input, as in a gated
// feed-forward layer, gives it as one kernel.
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
      std::make_shared<QuantizedVectorProduct>(w.bits, w.block_size, norm.has_value()), x.dtype(),
      {x.dim(0), columns},
      {Operand(
           x.shape(), [&](const Index& i) { return norm ? norm->x.at(i) : x.at(i); }, rereads),
       Operand(
           x.shape(), [&](const Index&) { return norm ? norm->gain : 1.0F; }, rereads),
       Operand({}, [&](const Index&) { return norm ? norm->factor : 1.0F; }),
       Operand({}, [](const Index&) { return Expr::arg(0, Type::F32); }),
       Operand(w.words.shape(), [&](const Index& i) { return w.words.at(i); }), by_block(w.scale),
       by_block(w.zero)});
}

}  // namespace

Value as_words(Value bytes) {
  Graph& graph = bytes.graph();
  const Shape shape = {bytes.size() / 4};
  // A constant, reshaped or not, is uploaded as it is.
  const Expr position = Expr::var(0, bytes.size());
  const Expr load = bytes.at_flat(position);
  const Node* source = load->node;
  if (source != nullptr && source->kind == Node::Kind::Constant &&
      load.same_as(Value(source).at_flat(position)) && product(source->shape) == bytes.size()) {
    return graph.constant(Hash(source->hash).add("words"), DType::U32, shape, source->reader);
  }
  const auto word = [&](const Index& i) {
    Expr result = zero(Type::U32);
    for (int byte = 0; byte < 4; ++byte)
      result = result | cast(Type::U32, bytes.at_flat(i[0] * 4 + byte)) << (8 * byte);
    return result;
  };
  return graph.map(DType::U32, shape, word, Placement::Stored);
}

Expr code_in(const Expr& word, const Expr& position, int bits) {
  return (word >> position % (32 / bits) * bits) & ((1 << bits) - 1);
}

Expr code_as_float(const Expr& code) { return bitcast(Type::F32, code | 0x4b000000) - 8388608.0F; }

Value multiply_quantized(Value x, const QuantizedMatrix& w) {
  Graph& graph = x.graph();
  const Shape shape = {x.dim(0), w.words.dim(0)};
  if (x.empty() || w.words.empty()) return fill(graph, x.dtype(), shape, 0);
  if (w.whole_zeros && !w.block_of && x.dim(0) <= kMaxRows)
    return multiply_few_rows(join_gate(x), w);
  const auto weight = [&](const Expr&, const Expr& k, const Expr& n) {
    const Expr block =
        w.block_of ? checked_index(graph, w.block_of.at({k}), ceil_div(x.dim(1), w.block_size))
                   : k / w.block_size;
    const Expr code = code_in(w.words.at({n, k / (32 / w.bits)}), k, w.bits);
    // A compiler may merge the two subtractions, which would round a fractional zero.
    const Expr real = w.whole_zeros ? code_as_float(code) : cast(Type::F32, code);
    return (real - w.zero(n, block)) * w.scale(n, block);
  };
  return reshape(
      multiply(
          graph, x.dtype(), {1, shape[0], shape[1], x.dim(1)},
          [&](const Expr&, const Expr& m, const Expr& k) { return x.at({m, k}); }, weight),
      shape);
}

}  // namespace fuselage
