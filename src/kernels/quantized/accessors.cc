#include "kernels/quantized/accessors.h"

#include "base/error.h"

namespace fuselage {

void write_weight_loaders(KernelWriter& kernel, const QuantizedProduct& format,
                          const Signature& at) {
  const Dim last_column = kernel.node().shape[1] - 1;
  const int chunk = matvec_chunk(format);
  const int words = chunk * format.bits / 32;
  for (int matrix = 0; matrix < matrix_count(kernel.node()); ++matrix) {
    const int shift = matrix * kOperandsPerMatrix;
    // Always 8 lanes, so that a template can index every case alike.
    kernel.function(
        fmt::format("load_words{}", matrix), at, Type::U32, 8, [&](const Index& p, int lane) {
          if (lane >= words) return zero(Type::U32);
          return kernel.read(kWords + shift, {min(p[0], last_column), p[1] * words + lane});
        });
    kernel.function(
        fmt::format("block{}", matrix), at, Type::F32, 2, [&](const Index& p, int lane) {
          return kernel.read((lane == 0 ? kScale : kZero) + shift,
                             {min(p[0], last_column), p[1] / (format.block_size / chunk)});
        });
    kernel.split_off_fetches();
  }
  kernel.set("BITS", format.bits);
  kernel.set("MATRICES", matrix_count(kernel.node()));
  kernel.set("NORMALIZES", static_cast<int>(format.normalizes));
}

void write_pair_store(KernelWriter& kernel, const Dim& padded_rows, const Dim& padded_columns) {
  const Shape& shape = kernel.node().shape;
  const Signature squares{{}, Type::F32, 1};
  kernel.function("norm_factor", squares, Type::F32, 1, [&](const Index&, int) {
    return kernel.read(kFactor, {}, true, {squares.value(0)});
  });
  const Signature sums{{padded_rows, padded_columns / 2}, Type::F32, 4};
  kernel.store("store", sums, 2, [&](const Index& p, int lane) {
    const Expr column = p[1] * 2 + lane;
    return Element{p[0] * shape[1] + column,
                   kernel.read(kResult, {}, true, {sums.value(lane), sums.value(2 + lane)}),
                   (p[0] < shape[0]) & (column < shape[1])};
  });
}

}  // namespace fuselage
