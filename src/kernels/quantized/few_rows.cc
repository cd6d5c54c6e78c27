#include "kernels/quantized/few_rows.h"

#include "base/error.h"
#include "kernels/fragments.h"
#include "kernels/quantized/accessors.h"

namespace fuselage {
namespace {

constexpr int kQuad = 4;

// An imitation passes each subgroup's input through workgroup memory.
int vectors_for_imitation(const FewRowsTiling& tiling, const Target& target) {
  return target.fragments == Fragments::Imitated ? 64 * tiling.parts : 0;
}

class FewRowsProduct : public Kernel {
 public:
  FewRowsProduct(const QuantizedProduct& format, const FewRowsTiling& tiling)
      : format_(format), tiling_(tiling) {}

  std::string describe() const override {
    return fmt::format("few rows {} bits, blocks of {}, {} rows, {} units, {} parts{}",
                       format_.bits, format_.block_size, tiling_.rows, tiling_.units, tiling_.parts,
                       format_.normalizes ? ", normalising" : "");
  }
  std::optional<Hash> settings() const override { return Hash().add(describe()); }

  void generate(KernelWriter& kernel) const override {
    const Target& target = kernel.target();
    const Dim rows = kernel.node().shape[0];
    const Dim columns = kernel.node().shape[1];
    const Dim depth = kernel.operand(kInput).extents[1];
    const int chunk = matvec_chunk(format_);
    const Dim chunks = ceil_div(depth, chunk);
    const Dim passes = ceil_div(chunks, kQuad * tiling_.parts);
    const Dim row_tiles = ceil_div(rows, tiling_.rows);
    const Dim column_tiles = ceil_div(columns, tiling_.columns(target));
    const Dim padded_rows = row_tiles * tiling_.rows;
    const Dim padded_columns = column_tiles * tiling_.columns(target);
    const Dim padded_chunks = passes * kQuad * tiling_.parts;

    write_inputs(kernel, {{padded_rows, padded_chunks}, Type::F32, 1});
    write_weight_loaders(kernel, format_, {{padded_columns, chunks}});
    write_pair_store(kernel, padded_rows, padded_columns);

    use_open_fragments(kernel, false, vectors_for_imitation(tiling_, target));
    kernel.set("OCTETS", chunk / 8);
    kernel.set("ROWS", tiling_.rows);
    kernel.set("HALVES", tiling_.rows / 8);
    kernel.set("LINES", tiling_.rows * kQuad / target.subgroup_size);
    kernel.set("UNITS", tiling_.units);
    kernel.set("PARTS", tiling_.parts);
    kernel.set_size("CHUNKS", chunks);
    kernel.set_size("PASSES", passes);
    kernel.set_size("ROW_TILES", row_tiles);
    kernel.launch("quantized/few_rows.wgsl", row_tiles * column_tiles);
  }

 private:
  // Each octet of a chunk as it is multiplied, given its row's factor, and the chunk's squares.
  void write_inputs(KernelWriter& kernel, const Signature& at) const {
    const Shape& extents = kernel.operand(kInput).extents;
    const int chunk = matvec_chunk(format_);
    const auto read = [&](int operand, const Index& p, int position) {
      const Expr k = p[1] * chunk + position;
      return kernel.read(operand, {p[0], k}, (p[0] < extents[0]) & (k < extents[1]));
    };
    for (int octet = 0; octet < chunk / 8; ++octet) {
      kernel.packed_halves(fmt::format("input{}", octet), at, [&](const Index& p, int lane) {
        const int position = code_at(octet * 8 + lane);
        const Expr x = read(kInput, p, position);
        return format_.normalizes ? x * at.value(0) * read(kGain, p, position) : x;
      });
    }
    if (!format_.normalizes) return;
    kernel.function("squares", {at.extents}, Type::F32, 4, [&](const Index& p, int lane) {
      Expr total = 0.0F;
      for (int position = lane; position < chunk; position += 4)
        total = total + read(kInput, p, position) * read(kInput, p, position);
      return total;
    });
  }

  // Which code of a chunk is decoded in that position: a pair comes from both halves of a word.
  int code_at(int position) const {
    const int per_word = 32 / format_.bits;
    return position / per_word * per_word + position % per_word / 2 + position % 2 * per_word / 2;
  }

  QuantizedProduct format_;
  FewRowsTiling tiling_;
};

}  // namespace

int FewRowsTiling::columns(const Target& target) const { return units * fragment_rows(target); }

int64_t FewRowsTiling::workgroup_bytes(const Node& product, const Target& target) const {
  return int64_t{parts} * rows * (matrix_count(product) * (columns(target) + 4) + 1) * 4 +
         16 * (1 + vectors_for_imitation(*this, target));
}

KernelPtr few_rows_kernel(const QuantizedProduct& format, const FewRowsTiling& tiling) {
  return std::make_shared<FewRowsProduct>(format, tiling);
}

}  // namespace fuselage
