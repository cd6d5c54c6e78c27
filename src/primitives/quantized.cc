#include "primitives/quantized.h"

#include "base/error.h"
#include "graph/views.h"
#include "primitives/product.h"

namespace fuselage {
namespace {

// As code_as_float of code_in. The code stays where it is in its half of the word, under an
// exponent that gives its lowest bit the value 1, which saves a shift.
Expr real_code_in(const Expr& word, const Expr& position, int bits) {
  const Expr place = position % (16 / bits) * bits;
  const Expr half = word >> position / (16 / bits) % 2 * 16;
  const Expr exponent = cast(Type::U32, 150 - place) << 23;
  const Expr code = half & Expr::literal(Type::U32, (1 << bits) - 1) << place;
  return bitcast(Type::F32, code | exponent) - bitcast(Type::F32, exponent);
}

}  // namespace

Value as_words(Value bytes) {
  Graph& graph = bytes.graph();
  const Shape shape = {bytes.size() / 4};
  // A constant, reshaped or not, is uploaded as it is.
  const Expr position = Expr::var(0, bytes.size());
  const Expr load = bytes.at_flat(position);
  const Node* source = load->node;
  if (source != nullptr && source->weight && load.same_as(Value(source).at_flat(position)) &&
      product(source->shape) == bytes.size()) {
    return graph.weight(*source->weight, DType::U32, shape, source->reader);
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

std::string QuantizedProduct::describe() const {
  return fmt::format("product of {} bits, blocks of {}{}{}", bits, block_size,
                     may_round_input ? ", may round" : "", normalizes ? ", normalising" : "");
}

QuantizedMatrix matrix_of(const Node& product, int matrix) {
  const int shift = matrix * kOperandsPerMatrix;
  const QuantizedProduct& format = *as<QuantizedProduct>(product);
  const auto by_block = [&](int operand) -> BlockElement {
    return [elements = product.operands[operand + shift]](const Expr& column, const Expr& block) {
      return elements.at({column, block});
    };
  };
  return {product.graph->map(DType::U32, product.operands[kWords + shift]),
          format.bits,
          format.block_size,
          by_block(kScale),
          by_block(kZero),
          true,
          Value(),
          format.may_round_input};
}

Value multiply_quantized(Value x, const QuantizedMatrix& w) {
  const Dim columns = w.words.dim(0);
  if (x.empty() || w.words.empty()) return fill(x.graph(), x.dtype(), {x.dim(0), columns}, 0);
  if (!w.whole_zeros || w.block_of) return multiply_dequantized(x, w);
  const auto format = std::make_shared<QuantizedProduct>();
  format->bits = w.bits;
  format->block_size = w.block_size;
  format->may_round_input = w.may_round_input;
  const auto by_block = [&](const BlockElement& element) {
    return Operand({columns, ceil_div(x.dim(1), w.block_size)},
                   [&](const Index& i) { return element(i[0], i[1]); });
  };
  const auto one = [](const Index&) { return 1.0F; };
  const int64_t rereads = input_rereads(columns);
  return x.graph().apply(format, x.dtype(), {x.dim(0), columns},
                         {Operand(x, rereads), Operand(x.shape(), one, rereads), Operand({}, one),
                          Operand({}, [](const Index&) { return Expr::arg(0, Type::F32); }),
                          Operand(w.words), by_block(w.scale), by_block(w.zero)});
}

Value multiply_dequantized(Value x, const QuantizedMatrix& w, int64_t fewest_rows) {
  Graph& graph = x.graph();
  const Shape shape = {x.dim(0), w.words.dim(0)};
  const auto weight = [&](const Expr&, const Expr& k, const Expr& n) {
    const Expr block =
        w.block_of ? checked_index(graph, w.block_of.at({k}), ceil_div(x.dim(1), w.block_size))
                   : k / w.block_size;
    const Expr word = w.words.at({n, k / (32 / w.bits)});
    // A compiler may merge the two subtractions, which would round a fractional zero.
    const Expr real =
        w.whole_zeros ? real_code_in(word, k, w.bits) : cast(Type::F32, code_in(word, k, w.bits));
    return (real - w.zero(n, block)) * w.scale(n, block);
  };
  return reshape(multiply(graph, x.dtype(), {1, shape[0], shape[1], x.dim(1)},
                          [&](const Expr&, const Expr& m, const Expr& k) { return x.at({m, k}); },
                          weight, {.fewest_rows = fewest_rows}),
                 shape);
}

}  // namespace fuselage
