#include "kernels/map/map.h"

#include "kernels/writer.h"

namespace fuselage {
namespace {

class NamedMap : public Kernel {
 public:
  explicit NamedMap(std::string name) : name_(std::move(name)) {}
  std::string describe() const override { return name_; }
  void generate(KernelWriter& kernel) const override { generate_map(kernel); }
  bool takes_epilogue() const override { return false; }

 private:
  std::string name_;
};

}  // namespace

KernelPtr map_kernel(std::string name) { return std::make_shared<NamedMap>(std::move(name)); }

void launch_each(KernelWriter& kernel, const Dim& count, int threads) {
  kernel.set("THREADS", threads);
  kernel.set_size("COUNT", count);
  kernel.launch("map/each.wgsl", ceil_div(count, threads));
}

void generate_map(KernelWriter& kernel) {
  const Dim size = product(kernel.node().shape);
  const int bits = bit_width(kernel.stored_dtype());
  const int per_word = std::max(1, 32 / bits);
  int width = std::max(per_word, bits <= 16 ? 8 : 4);
  while (width > per_word && !kernel.stored_inner_size().surely_multiple_of(width)) width /= 2;
  const Dim count = ceil_div(size, width);
  if (kernel.node().constant) kernel.divides_seldom();  // It runs only once.
  // One thread owns each word, so the last may write padding.
  kernel.store("visit", {{count}}, width, [&](const Index& p, int lane) {
    const Expr address = p[0] * width + lane;
    const Expr inside = lane == 0 ? Expr(true) : address < size;
    return Element{address, kernel.read(0, kernel.coords_at(address), inside)};
  });
  // A GPU starts about one workgroup a cycle, so each should move some kilobytes.
  launch_each(kernel, count, width * bits < 128 ? 256 : 128);
}

}  // namespace fuselage
