#include "kernels/rows/rows.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "graph/math.h"
#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

class Rows : public Kernel {
 public:
  Rows(const RowTransform& transform, const RowSharing& sharing)
      : name_(transform.name), reducers_(transform.reducers), sharing_(sharing) {}
  std::string describe() const override { return name_; }
  std::optional<Hash> settings() const override {
    const auto& [lanes, cached] = sharing_;
    Hash hash = hash_of(name_, lanes, cached);
    for (const Reducer reducer : reducers_) hash.add(static_cast<uint64_t>(reducer));
    return hash;
  }

  void generate(KernelWriter& kernel) const override {
    const Dim rows = kernel.node().shape[0];
    const Dim columns = kernel.node().shape[1];
    const int width = row_chunk(columns);
    const Dim chunks = columns / width;
    const auto [lanes, cached] = sharing_;
    const int64_t threads = std::max<int64_t>(lanes, 128);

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
    kernel.set("EXACT_SUBGROUPS",
               static_cast<int>(subgroup > 0 && !kernel.target().wider_subgroups));
    kernel.set("SHUFFLES", std::countr_zero(static_cast<uint64_t>(fan_in)));
    kernel.set("CACHED", cached);
    kernel.set("STAGES", reducers_.size());
    kernel.set_size("ROWS", rows);
    kernel.set("CHUNKS", chunks);
    kernel.launch("rows/rows.wgsl", ceil_div(rows, threads / lanes));
  }

 private:
  std::string name_;
  std::vector<Reducer> reducers_;
  RowSharing sharing_;
};

}  // namespace

KernelPtr rows_kernel(const RowTransform& transform, const RowSharing& sharing) {
  return std::make_shared<Rows>(transform, sharing);
}

}  // namespace fuselage
