#include "kernels/suppress/suppress.h"

#include "base/error.h"
#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

constexpr int kSuppressThreads = 256;

class Suppress : public Kernel {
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

KernelPtr suppress_kernel(int64_t words) { return std::make_shared<Suppress>(words); }

}  // namespace fuselage
