#include "kernels/suppress/suppress.h"

#include <algorithm>

#include "base/error.h"
#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kSuppressThreads = 256;

// Operands: eligible [rows, items], conflict [rows, items, items], and the limit.
class Suppress : public Primitive {
 public:
  explicit Suppress(int64_t words) : words_(words) {}
  std::string describe() const override { return fmt::format("suppress in {} words", words_); }

  void generate(KernelWriter& kernel) const override {
    const Shape& shape = kernel.node().shape;
    const auto define = [&](std::string name, int operand, Type type) {
      kernel.function(std::move(name), {kernel.operand(operand).extents}, type, 1,
                      [&](const Index& p, int) { return kernel.read(operand, p); });
    };
    define("eligible", 0, Type::Bool);
    define("conflict", 1, Type::Bool);
    define("limit", 2, Type::U32);
    const Signature result{shape, Type::U32, 1};
    kernel.store("store", result, 1,
                 [&](const Index& p, int) { return Element{flatten(p, shape), result.value(0)}; });
    kernel.set("THREADS", kSuppressThreads);
    kernel.set("WORDS", words_);
    kernel.set("ITEMS", shape[1]);
    kernel.launch("suppress/suppress.wgsl", shape[0]);
  }

 private:
  int64_t words_;
};

}  // namespace

Value suppress(Value eligible, const Expr& limit, const Conflict& conflict) {
  Graph& graph = eligible.graph();
  if (eligible.empty()) return fill(graph, DType::I32, eligible.shape(), 0);
  const Shape outer = part(eligible.shape(), 0, -1);
  const Dim items = eligible.dim(-1);
  const Shape shape = {product(outer), items};
  // A bit for each item, in workgroup memory.
  const int64_t most_words = graph.target().max_workgroup_bytes / 4 - 16;
  if (items > most_words * 32) {
    fail(ErrorKind::Unsupported, "there are {} candidates; this device can hold {}", items.hint(),
         most_words * 32);
  }
  int64_t words = 1024;
  while (items > words * 32) words = std::min(words * 2, most_words);
  const Value rows = reshape(eligible, shape);
  const auto in_conflict = [&](const Index& i) {
    return conflict(unflatten(i[0], outer), i[1], i[2]);
  };
  const Value kept = graph.kernel(std::make_shared<Suppress>(words), DType::I32, shape,
                                  {Operand(shape, [&](const Index& i) { return rows.at(i); }),
                                   Operand(join(shape, {items}), in_conflict),
                                   Operand({}, [&](const Index&) { return limit; })});
  return reshape(kept, eligible.shape());
}

}  // namespace fuselage
