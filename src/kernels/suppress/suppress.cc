#include "kernels/suppress/suppress.h"

#include "base/error.h"
#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kSuppressThreads = 256;
constexpr int kConflictsInStep = 8;

class ConflictTable : public Kernel {
 public:
  std::string describe() const override { return "conflict table"; }
  Dim work(const Node& node) const override { return product(node.shape); }
  int64_t code_copies(const Node& /*node*/) const override { return kConflictsInStep; }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const Dim items = kernel.operand(0).extents[1];
    const Dim count = product(shape);
    const Signature step{{count, 32 / kConflictsInStep}, Type::U32, 1};
    kernel.function("accumulate", step, Type::U32, 1, [&](const Index& p, int) {
      const Index at = unflatten(p[0], shape);
      Expr word = step.value(0);
      for (int offset = 0; offset < kConflictsInStep; ++offset) {
        const Expr bit = p[1] * kConflictsInStep + offset;
        const Expr conflict =
            kernel.read(1, {at[0], min(at[1] * 32 + bit, items - 1), min(at[2], items - 1)});
        word = word | cast(Type::U32, conflict) << bit;
      }
      return word;
    });
    kernel.function("step_count", {{count}}, Type::U32, 1, [&](const Index& p, int) {
      const Index at = unflatten(p[0], shape);
      const Expr needed = (at[1] * 32 < at[2]) & (at[2] < items);
      return select(cast(Type::Bool, kernel.read(0, {at[0], at[2]}, needed)), step.extents[1], 0);
    });
    kernel.function("neutral", {}, Type::U32, 1, [](const Index&, int) { return 0; });
    const Signature result{{count}, Type::U32, 1};
    kernel.store("store", result, 1,
                 [&](const Index& p, int) { return Element{p[0], result.value(0)}; });
    kernel.set("THREADS", kSuppressThreads);
    kernel.set_size("COUNT", count);
    kernel.launch("reduce/fold.wgsl", ceil_div(count, kSuppressThreads));
  }
};

class Suppress : public Kernel {
 public:
  Suppress(int64_t words, bool by_table) : words_(words), by_table_(by_table) {}
  std::string describe() const override {
    return fmt::format("suppress{} in {} words", by_table_ ? " by table" : "", words_);
  }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const auto define = [&](std::string name, int operand, Type type) {
      kernel.function(std::move(name), {kernel.operand(operand).extents}, type, 1,
                      [&](const Index& p, int) { return kernel.read(operand, p); });
    };
    define("eligible", 0, Type::Bool);
    if (by_table_) {
      const Shape& table = kernel.operand(1).extents;
      kernel.function(
          "conflicts", {{table[0], table[1], table[2] / 4}}, Type::U32, 4,
          [&](const Index& p, int lane) { return kernel.read(1, {p[0], p[1], p[2] * 4 + lane}); });
    } else {
      define("conflict", 1, Type::Bool);
    }
    define("limit", 2, Type::U32);
    const Signature result{shape, Type::U32, 1};
    kernel.store("store", result, 1,
                 [&](const Index& p, int) { return Element{flatten(p, shape), result.value(0)}; });
    kernel.set("THREADS", kSuppressThreads);
    kernel.set("WORDS", words_);
    kernel.set("ITEMS", shape[1]);
    kernel.launch(by_table_ ? "suppress/by_table.wgsl" : "suppress/suppress.wgsl", shape[0]);
  }

 private:
  int64_t words_;
  bool by_table_;
};

}  // namespace

KernelPtr suppress_kernel(int64_t words) { return std::make_shared<Suppress>(words, false); }
KernelPtr conflict_table_kernel() { return std::make_shared<ConflictTable>(); }
KernelPtr suppress_by_table_kernel(int64_t words) {
  return std::make_shared<Suppress>(words, true);
}

}  // namespace fuselage
