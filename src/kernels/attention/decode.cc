#include "kernels/attention/decode.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "graph/math.h"
#include "graph/views.h"
#include "kernels/scatter/scatter.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

int value_octets(const Dim& value_depth) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(ceil_div(value_depth, 8).hint())));
}

int key_steps(const Dim& depth) { return static_cast<int>(ceil_div(depth, 64).hint()); }

// With splits it gives [batch, queries * splits, 8 * octets + 4]: weighted sums, then peak and
// total weight.
class DecodeAttention : public Kernel {
 public:
  DecodeAttention(int threads, int heads, int splits, Zeroing zeroing)
      : threads_(threads), heads_(heads), splits_(splits), zeroing_(zeroing) {}

  std::string describe() const override {
    return fmt::format("attention decode, {} threads, {} heads, {} splits, zeroing {}", threads_,
                       heads_, splits_, static_cast<int>(zeroing_));
  }
  bool takes_epilogue() const override { return splits_ == 1; }
  bool takes_updates_to(size_t operand) const override {
    return operand == kKey || operand == kValue;
  }
  std::optional<Hash> settings() const override { return Hash().add(describe()); }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const Dim batch = shape[0];
    const Dim queries = kernel.operand(kQuery).extents[1];
    const Dim keys = kernel.operand(kKey).extents[1];
    const int steps = key_steps(kernel.operand(kKey).extents[2]);
    const int outputs = value_octets(kernel.operand(kValue).extents[2]);
    const auto write_loader = [&](const char* name, int operand, int heads, int count) {
      const Shape& extents = kernel.operand(operand).extents;
      kernel.function(
          name, {{batch / heads, extents[1], count}}, Type::F32, 8, [&](const Index& p, int lane) {
            const Expr column = p[2] * 8 + lane;
            return kernel.read(operand, {p[0] * heads, p[1], column}, column < extents[2]);
          });
    };
    write_loader("load_query", kQuery, 1, 8 * steps);
    write_loader("load_key", kKey, heads_, 8 * steps);
    write_loader("load_value", kValue, heads_, outputs);
    const Signature product{{batch, queries, keys}, Type::F32, 1};
    kernel.function("score", product, Type::F32, 1, [&](const Index& p, int) {
      return kernel.read(kScore, {p[0], p[1], p[2]}, true, {product.value(0)});
    });
    kernel.function("key_range", {{batch, queries}}, Type::U32, 2, [&](const Index& p, int lane) {
      return kernel.read(lane == 0 ? kFirstKey : kEndKey, {p[0], p[1]});
    });
    kernel.function("sink", {{batch}}, Type::F32, 1,
                    [&](const Index& p, int) { return kernel.read(kSink, {p[0]}); });
    const Signature result{
        {batch, queries * splits_, 2 * outputs + (splits_ > 1 ? 1 : 0)}, Type::F32, 4};
    kernel.store("store", result, 4, [&](const Index& p, int lane) {
      const Expr column = p[2] * 4 + lane;
      return Element{flatten(Index{p[0], p[1], column}, shape), result.value(lane),
                     column < shape[2]};
    });

    kernel.for_each_update([&](int number) {
      const Dim count = write_updates(kernel, fmt::format("update{}", number));
      kernel.function(
          fmt::format("update_items{}", number), {}, Type::U32, 1,
          [&](const Index&, int) { return Expr(count * is_small_update(kernel.node())); });
    });

    kernel.set("THREADS", threads_);
    kernel.set("HEADS", heads_);
    kernel.set("QUERIES", queries);
    kernel.set("SPLITS", splits_);
    kernel.set("SPLIT", static_cast<int>(splits_ > 1));
    kernel.set("KEY_STEPS", steps);
    const auto teams = static_cast<unsigned>(std::min(threads_ / (2 * outputs * heads_), 8));
    kernel.set("TEAMS", static_cast<int>(std::bit_floor(teams)));
    kernel.set("VALUE_OCTETS", outputs);
    kernel.set("ROUND_KEYS", std::min(outputs, 8));
    kernel.set("ROUNDS", std::max(outputs / 8, 1));
    kernel.set("ZEROING", static_cast<int>(zeroing_));
    kernel.launch("attention/decode.wgsl", batch / heads_ * queries * splits_);
  }

 private:
  int threads_;
  int heads_;
  int splits_;
  Zeroing zeroing_;
};

}  // namespace

int64_t DecodeSharing::workgroup_bytes(const Attention& a) const {
  return int64_t{heads} * (threads * (32 + 4) + threads / value_octets(a.value_depth) * 8 +
                           key_steps(a.depth) * 256);
}

Value attend_by_query(Graph& graph, DType dtype, const Attention& a, const DecodeSharing& sharing) {
  const auto [threads, heads, splits] = sharing;
  const Dim columns = splits == 1 ? a.value_depth : 8 * value_octets(a.value_depth) + 4;
  return graph.apply(std::make_shared<DecodeAttention>(threads, heads, splits,
                                                       splits == 1 ? a.zeroing : Zeroing::Never),
                     splits == 1 ? dtype : DType::F32, {a.batch, a.queries * splits, columns},
                     guarded_operands(a, 1));
}

Value merge_splits(DType dtype, Value partial, const Attention& a, int splits) {
  const Dim statistics = partial.dim(2) - 4;
  const auto merged = [&](const Index& i) {
    const auto at = [&](int64_t split, const Expr& column) {
      return partial.at({i[0], i[1] * splits + split, column});
    };
    Expr peak = at(0, statistics);
    for (int64_t split = 1; split < splits; ++split) peak = max(peak, at(split, statistics));
    Expr sum = 0.0F;
    Expr total = a.sink ? exp(a.sink(i[0]) - peak) : Expr(0.0F);
    for (int64_t split = 0; split < splits; ++split) {
      const Expr fade = exp(at(split, statistics) - peak);
      sum = sum + at(split, i[2]) * fade;
      total = total + at(split, statistics + 1) * fade;
    }
    if (a.zeroing == Zeroing::Never) return sum / total;
    const Expr hidden = a.zeroing == Zeroing::AnyNaN ? is_nan(total) : Expr(false);
    return select(equal(total, 0.0F) | hidden, 0.0F, sum / total);
  };
  return partial.graph().map(dtype, {a.batch, a.queries, a.value_depth}, merged, Placement::Stored);
}

}  // namespace fuselage
