#include "kernels/rows/rows.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "graph/math.h"
#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int64_t kMaxRowThreads = 256;
constexpr int64_t kMaxCachedChunks = 8;

// Operands: the input, each stage's term, the result. Arg 0 is the element, the rest statistics.
class Rows : public Primitive {
 public:
  Rows(std::string name, std::vector<Reducer> reducers)
      : name_(std::move(name)), reducers_(std::move(reducers)) {}
  std::string describe() const override { return name_; }

  void generate(KernelWriter& kernel) const override {
    const Dim rows = kernel.node().shape[0];
    const Dim columns = kernel.node().shape[1];
    const int width = columns.surely_multiple_of(4) ? 4 : 1;
    const Dim chunks = columns / width;
    // Few rows get many lanes each, for latency; many rows get few, for less merging.
    const int64_t per_lane = rows > kernel.target().compute_units * 8 ? 4 : 1;
    const auto wanted =
        std::bit_ceil(static_cast<uint64_t>((chunks.bucket() + per_lane - 1) / per_lane));
    const int64_t lanes = std::min(static_cast<int64_t>(wanted), kMaxRowThreads);
    const int64_t threads = std::max<int64_t>(lanes, 128);
    int64_t cached = chunks.is_constant() ? ceil_div(chunks, lanes).hint() : kMaxCachedChunks;
    if (cached > kMaxCachedChunks || chunks > cached * lanes) cached = 0;

    Signature bundle{{}, Type::F32, 8};
    // Where one thread has the whole row, the driver could cancel a statistic against an element.
    const auto statistic = [&](int stage) {
      return lanes == 1 ? opaque(bundle.value(4 + stage)) : bundle.value(4 + stage);
    };
    const auto formula = [&](size_t operand, int lane) {
      return kernel.read(
          static_cast<int>(operand), {}, true,
          {bundle.value(lane), statistic(0), statistic(1), statistic(2), statistic(3)});
    };
    kernel.function("load", {{rows, chunks}}, Type::F32, width, [&](const Index& p, int lane) {
      return kernel.read(0, {p[0], p[1] * width + lane});
    });
    for (size_t stage = 0; stage < reducers_.size(); ++stage) {
      const auto merge = [&](const Expr& a, const Expr& b) {
        // A NaN that a maximum drops still reaches the result through the later stages.
        return reducers_[stage] == Reducer::Max ? max(a, b) : combine(reducers_[stage], a, b);
      };
      kernel.function(fmt::format("term{}", stage), bundle, Type::F32, 1, [&](const Index&, int) {
        Expr total = formula(stage + 1, 0);
        for (int lane = 1; lane < width; ++lane) total = merge(total, formula(stage + 1, lane));
        return total;
      });
      kernel.function(fmt::format("combine{}", stage), {{}, Type::F32, 2}, Type::F32, 1,
                      [&](const Index&, int) { return merge(bundle.value(0), bundle.value(1)); });
      kernel.function(fmt::format("neutral{}", stage), {}, Type::F32, 1, [&](const Index&, int) {
        return neutral_element(reducers_[stage], DType::F32);
      });
    }
    kernel.store("store", {{rows, chunks}, Type::F32, 8}, width, [&](const Index& p, int lane) {
      return Element{p[0] * columns + p[1] * width + lane, formula(reducers_.size() + 1, lane)};
    });
    kernel.set_type("CHUNK", Type::F32, width);
    kernel.set("THREADS", threads);
    kernel.set("LANES", lanes);
    const int subgroup = kernel.target().subgroup_size;
    const int64_t fan_in = std::min<int64_t>(lanes, subgroup > 0 ? subgroup : lanes > 64 ? 16 : 8);
    kernel.set("FAN_IN", fan_in);
    kernel.set("SUBGROUP", subgroup);
    kernel.set("SUBGROUPS", static_cast<int>(subgroup > 0));
    kernel.set("SHUFFLES", std::countr_zero(static_cast<uint64_t>(fan_in)));
    kernel.set("CACHED", cached);
    kernel.set("STAGES", reducers_.size());
    kernel.set("ROWS", rows);
    kernel.set("CHUNKS", chunks);
    kernel.launch("rows/rows.wgsl", ceil_div(rows, threads / lanes));
  }

 private:
  std::string name_;
  std::vector<Reducer> reducers_;
};

Expr row_length(Value x, int axis) {
  return cast(Type::F32, product(part(x.shape(), normalize_axis(axis, x.rank()))));
}

}  // namespace

Value transform_rows(std::string name, Value x, int axis, const std::vector<RowStage>& stages,
                     const RowFormula& result) {
  axis = normalize_axis(axis, x.rank());
  if (x.empty()) return x;
  const Shape flat = {product(part(x.shape(), 0, axis)), product(part(x.shape(), axis))};
  const Value matrix = reshape(x, flat);
  std::vector<Operand> operands = {Operand(flat, [&](const Index& i) { return matrix.at(i); })};
  std::vector<Reducer> reducers;
  std::vector<Expr> statistics;
  const auto add = [&](const RowFormula& formula) {
    operands.emplace_back(
        Shape(), [&](const Index&) { return formula(Expr::arg(0, Type::F32), statistics); });
  };
  for (const RowStage& stage : stages) {
    add(stage.term);
    reducers.push_back(stage.reducer);
    statistics.push_back(Expr::arg(static_cast<int>(reducers.size()), Type::F32));
  }
  add(result);
  const auto primitive = std::make_shared<Rows>(std::move(name), std::move(reducers));
  return reshape(x.graph().kernel(primitive, x.dtype(), flat, std::move(operands)), x.shape());
}

Value softmax(Value x) {
  const auto weight = [](const Expr& v, const std::vector<Expr>& s) { return exp(v - s[0]); };
  return transform_rows(
      "softmax", x, -1,
      {{Reducer::Max, [](const Expr& v, const auto&) { return v; }}, {Reducer::Sum, weight}},
      [&](const Expr& v, const auto& s) { return weight(v, s) * (1.0F / s[1]); });
}

bool is_softmax(const Node& node) {
  return node.primitive && node.primitive->describe() == "softmax";
}

Value layer_norm(Value x, int axis, float epsilon) {
  const Expr length = row_length(x, axis);
  // The variance is taken about the mean: E[x^2] - E[x]^2 cancels when the mean is large.
  const auto centred = [&](const Expr& v, const std::vector<Expr>& s) { return v - s[0] / length; };
  return transform_rows(
      "layer_norm", x, axis,
      {{Reducer::Sum, [](const Expr& v, const auto&) { return v; }},
       {Reducer::Sum, [&](const Expr& v, const auto& s) { return centred(v, s) * centred(v, s); }}},
      [&](const Expr& v, const auto& s) { return centred(v, s) * rsqrt(s[1] / length + epsilon); });
}

Value rms_norm(Value x, int axis, float epsilon) {
  const Expr length = row_length(x, axis);
  return transform_rows(
      "rms_norm", x, axis, {{Reducer::Sum, [](const Expr& v, const auto&) { return v * v; }}},
      [&](const Expr& v, const auto& s) { return v * rsqrt(s[0] / length + epsilon); });
}

}  // namespace fuselage
