#include "kernels/reduce/reduce.h"

#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int64_t kShortestSlide = 16;
constexpr int64_t kLongestSlidingRow = 32;

class Reduce : public Kernel {
 public:
  Reduce(Reducer reducer, std::optional<ReduceLanes> lanes) : reducer_(reducer), lanes_(lanes) {}
  bool free_layout() const override { return true; }
  std::string describe() const override { return Reduction(reducer_).describe(); }

  int64_t code_copies(const Node& node) const override {
    const Shape window = part(node.operands[0].extents, static_cast<int>(node.shape.size()));
    return 4 * (lanes_ ? reduce_step(window, false) : product(window).hint());
  }
  std::optional<Hash> settings() const override {
    if (!lanes_) return Hash().add(describe());
    const auto& [along, vectors, elements] = *lanes_;
    return hash_of(describe(), along.hash(), vectors.hash(), elements.hash());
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
    // Where windows slide, neighbouring outputs read neighbouring memory too, and share most of it.
    bool slides = false;
    for (int axis = 0; axis < rank && along_window; ++axis)
      slides |= kernel.stride(0, axis) == 1 && node.shape[axis].typical() >= kShortestSlide;
    along_window &= !slides;
    const bool small = !lanes_;
    const bool wide = (small || !along_window) && bit_width(node.dtype) < 64 &&
                      kernel.stored_inner_size().surely_multiple_of(4);
    const int width = wide ? 4 : 1;
    // A compiler may start every read of an unrolled window at once, and spill what they give.
    const auto reads = static_cast<int64_t>(kernel.tensors_read(0)) * width;
    const bool whole = small && length.hint() * reads <= 4 * kernel.target().max_matrix_sums;
    const bool whole_rows = slides && window.back().is_constant() && window.back() > 4 &&
                            window.back() <= kLongestSlidingRow;
    const int64_t unroll = whole        ? length.hint()
                           : whole_rows ? window.back().hint()
                                        : reduce_step(window, along_window);
    const Dim steps = ceil_div(length, unroll);
    const Dim count = product(node.shape) / width;
    const Dim lanes = small          ? 1
                      : along_window ? lanes_->along_window
                      : wide         ? lanes_->across_vectors
                                     : lanes_->across_elements;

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
    if (window.size() == 1 && !count.is_constant()) kernel.divides_seldom();
    kernel.set_type("VECTOR", type, width);
    kernel.set_type("PAIR", type, 2);
    kernel.set("WIDE", static_cast<int>(wide));
    kernel.set("THREADS", kReduceThreads);
    kernel.set("LANES", lanes);
    kernel.set("SHARED", static_cast<int>(!lanes.is(1)));
    kernel.set("FIXED_LANES", static_cast<int>(lanes.is_constant()));
    kernel.set("ALONG_WINDOW", static_cast<int>(along_window));
    kernel.set_size("COUNT", count);
    kernel.set_size("STEPS", steps);
    kernel.launch("reduce/reduce.wgsl", ceil_div(count * lanes, kReduceThreads));
  }

 private:
  Reducer reducer_;
  std::optional<ReduceLanes> lanes_;
};

}  // namespace

KernelPtr reduce_kernel(Reducer reducer, std::optional<ReduceLanes> lanes) {
  return std::make_shared<Reduce>(reducer, lanes);
}

int64_t reduce_step(const Shape& window, bool along_window) {
  const Dim& row = window.back();
  if (window.size() > 1 && row.is_constant() && row >= 3 && row <= 11) return row.hint();
  return along_window && row.surely_multiple_of(8) ? 8 : 4;
}

}  // namespace fuselage
