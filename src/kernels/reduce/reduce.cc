#include "kernels/reduce/reduce.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "graph/math.h"
#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kReduceThreads = 256;
constexpr int64_t kMaxUnrolled = 27;
constexpr int64_t kSplitLength = 2048;

// Operand 0 spans the output's axes, then the window's.
class Reduce : public Primitive {
 public:
  explicit Reduce(Reducer reducer) : reducer_(reducer) {}
  bool free_layout() const override { return true; }

  std::string describe() const override {
    constexpr std::array kNames = {"sum", "product", "max", "min"};
    return fmt::format("reduce {}", kNames.at(static_cast<size_t>(reducer_)));
  }

  // A few long reductions would leave the GPU idle, so they are cut into pieces first.
  Value refine(Value self) const override {
    const Operand& source = self->operands[0];
    const Shape window = part(source.extents, self.rank());
    const Dim length = product(window);
    Graph& graph = self.graph();
    if (length < 4 * kSplitLength || self.size() > graph.target().compute_units * 16) return {};
    const DType wide = is_float(self.dtype()) ? DType::F32 : self.dtype();
    const Dim pieces = ceil_div(length, kSplitLength);
    const Value partial = reduce(
        graph, reducer_, wide, join({pieces}, self.shape()), {kSplitLength},
        [&](const Index& i, const Index& r) {
          const Expr position = i[0] * kSplitLength + r[0];
          const Expr inside = position < length;
          return select(inside, source.at(join(part(i, 1), unflatten(position, window)), inside),
                        neutral_element(reducer_, wide));
        });
    return reduce(graph, reducer_, self.dtype(), self.shape(), {pieces},
                  [&](const Index& i, const Index& r) { return partial.at(join(r, i)); });
  }

  void generate(KernelWriter& kernel) const override {
    const Node& node = kernel.node();
    const int rank = static_cast<int>(node.shape.size());
    const Shape window = part(kernel.operand(0).extents, rank);
    const Dim length = product(window);
    const Type type = compute_type(node.dtype);
    const Expr neutral = neutral_element(reducer_, node.dtype);

    bool along_window = false;
    for (size_t axis = 0; axis < window.size(); ++axis) {
      along_window |= kernel.stride(0, rank + static_cast<int>(axis)) == 1;
    }
    // With few outputs, fetching long code takes longer than sharing out the window.
    const bool few = product(node.shape).bucket() <= kReduceThreads * 4;
    const bool small = length.is_constant() && length <= (few ? 4 : kMaxUnrolled);
    const bool wide = (small || !along_window) && bit_width(node.dtype) < 64 &&
                      kernel.stored_inner_size().surely_multiple_of(4);
    const int width = wide ? 4 : 1;
    const int64_t unroll = small ? length.hint() : unroll_for(window, along_window);
    const Dim steps = ceil_div(length, unroll);
    const Dim count = product(node.shape) / width;
    const int64_t lanes = small ? 1 : lanes_for(count, steps, along_window, kernel.target());

    kernel.function("gather", {{count, steps}}, type, width, [&](const Index& p, int lane) {
      const Index output = kernel.coords_at(p[0] * width + lane);
      Expr total;
      for (int64_t i = 0; i < unroll; ++i) {
        const Expr position = p[1] * unroll + i;
        const Expr inside = i == 0 ? Expr(true) : position < length;
        const Expr value = select(
            inside, kernel.read(0, join(output, unflatten(position, window)), inside), neutral);
        total = i == 0 ? value : combine(reducer_, total, value);
      }
      return total;
    });
    const Signature pair{{}, type, 2};
    kernel.function("combine", pair, type, 1, [&](const Index&, int) {
      return combine(reducer_, pair.value(0), pair.value(1));
    });
    kernel.function("neutral", {}, type, width, [&](const Index&, int) { return neutral; });
    const Signature result{{count}, type, width};
    kernel.store("store", result, width, [&](const Index& p, int lane) {
      return Element{p[0] * width + lane, result.value(lane)};
    });
    kernel.set_type("VECTOR", type, width);
    kernel.set_type("PAIR", type, 2);
    kernel.set("WIDE", static_cast<int>(wide));
    kernel.set("THREADS", kReduceThreads);
    kernel.set("LANES", lanes);
    kernel.set("SHARED", static_cast<int>(lanes > 1));
    kernel.set("ALONG_WINDOW", static_cast<int>(along_window));
    kernel.set("COUNT", count);
    kernel.set("STEPS", steps);
    kernel.launch("reduce/reduce.wgsl", ceil_div(count, kReduceThreads / lanes));
  }

 private:
  static int64_t unroll_for(const Shape& window, bool along_window) {
    const Dim& row = window.back();
    if (window.size() > 1 && row.is_constant() && row >= 3 && row <= 11) return row.hint();
    return along_window && row.surely_multiple_of(8) ? 8 : 4;
  }

  // Enough to fill the GPU, and along the window enough to read whole cache lines.
  static int64_t lanes_for(const Dim& count, const Dim& steps, bool along_window,
                           const Target& target) {
    const int64_t wanted = int64_t{target.compute_units} * 512 / count.bucket();
    const int64_t most =
        std::min<int64_t>(steps.bucket(), along_window ? kReduceThreads : kReduceThreads / 4);
    return static_cast<int64_t>(std::bit_floor(
        static_cast<uint64_t>(std::min(std::max<int64_t>(wanted, along_window ? 16 : 1), most))));
  }

  Reducer reducer_;
};

}  // namespace

Expr combine(Reducer reducer, const Expr& a, const Expr& b) {
  if (a.type() == Type::Bool)
    return reducer == Reducer::Sum || reducer == Reducer::Max ? a | b : a & b;
  if (reducer == Reducer::Sum) return a + b;
  if (reducer == Reducer::Product) return a * b;
  return reducer == Reducer::Max ? maximum(a, b) : minimum(a, b);
}

Expr neutral_element(Reducer reducer, DType dtype) {
  if (reducer == Reducer::Max) return lowest_of(dtype);
  if (reducer == Reducer::Min) return highest_of(dtype);
  return Expr::literal(compute_type(dtype), reducer == Reducer::Sum ? 0 : 1);
}

Value reduce(Graph& graph, Reducer reducer, DType dtype, const Shape& shape, const Shape& window,
             const std::function<Expr(const Index&, const Index&)>& body) {
  const Dim length = product(window);
  if (length == 0) return fill(graph, dtype, shape, neutral_element(reducer, dtype));
  require(length <= kMaxElements, "a reduction over {} elements exceeds the limit of {}",
          length.hint(), kMaxElements);
  if (length.is(1)) {
    return graph.map(dtype, shape,
                     [&](const Index& i) { return body(i, Index(window.size(), 0)); });
  }
  const auto rank = std::ssize(shape);
  Operand source(join(shape, window), [&](const Index& i) {
    return cast(compute_type(dtype), body(part(i, 0, rank), part(i, rank)));
  });
  return graph.kernel(std::make_shared<Reduce>(reducer), dtype, shape, {std::move(source)});
}

Value reduce_axes(Reducer reducer, Value x, const std::vector<int>& axes,
                  const std::function<Expr(const Expr&)>& each) {
  std::vector<int> reduced;
  Shape shape = x.shape();
  Shape window;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto names = [&](int other) { return normalize_axis(other, x.rank()) == axis; };
    if (std::ranges::count_if(axes, names) == 0) continue;
    reduced.push_back(axis);
    window.push_back(std::exchange(shape[axis], 1));
  }
  const DType dtype = is_float(x.dtype()) ? DType::F32 : x.dtype();
  return reduce(x.graph(), reducer, dtype, shape, window, [&](Index i, const Index& r) {
    for (size_t k = 0; k < reduced.size(); ++k) i[reduced[k]] = r[k];
    return each(x.at(i));
  });
}

}  // namespace fuselage
