#include "kernels/quantized/matvec.h"

#include <bit>

#include "base/error.h"
#include "graph/views.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

class QuantizedVectorProduct : public Kernel {
 public:
  QuantizedVectorProduct(const QuantizedProduct& format, const Teams& teams)
      : format_(format), teams_(teams) {}

  std::string describe() const override {
    return fmt::format("matvec {} bits, blocks of {}{}{}", format_.bits, format_.block_size,
                       teams_.integers ? ", integer" : "",
                       format_.normalizes ? ", normalising" : "");
  }
  std::optional<Hash> settings() const override {
    const auto& [integers, subgroup, lanes, threads, rows, steps, columns] = teams_;
    return hash_of(format_.describe(), integers, subgroup, lanes, threads, rows, steps, columns);
  }

  void generate(KernelWriter& kernel) const override {
    const Dim rows = kernel.node().shape[0];
    const Dim columns = kernel.node().shape[1];
    const Dim depth = kernel.operand(kInput).extents[1];
    const int matrices = matrix_count(kernel.node());
    const int64_t chunks = ceil_div(depth, chunk()).pin();
    const Teams& teams = teams_;
    const int pass_octets = teams.lanes * teams.steps * chunk() / 8;
    const Dim row_teams = ceil_div(rows, teams.rows);
    const Dim column_groups = ceil_div(columns, teams.width());
    const Dim padded_rows = row_teams * teams.rows;
    const Dim padded_columns = column_groups * teams.width();
    const Dim padded_octets = ceil_div(chunks, teams.lanes * teams.steps) * pass_octets;

    for (const auto& [name, operand] : {std::pair("input", kInput), {"gain", kGain}}) {
      kernel.function(name, {{padded_rows, padded_octets}}, Type::F32, 8,
                      [&](const Index& p, int lane) {
                        const Expr k = p[1] * 8 + lane;
                        return kernel.read(operand, {min(p[0], rows - 1), k}, k < depth);
                      });
      kernel.split_off_fetches();
    }
    for (int matrix = 0; matrix < matrices; ++matrix)
      write_loaders(kernel, matrix, {{padded_columns, chunks}});
    const Signature squares{{}, Type::F32, 1};
    kernel.function("norm_factor", squares, Type::F32, 1, [&](const Index&, int) {
      return kernel.read(kFactor, {}, true, {squares.value(0)});
    });
    const Signature sums{{padded_rows, padded_columns / 2}, Type::F32, 4};
    kernel.store("store", sums, 2, [&](const Index& p, int lane) {
      const Expr column = p[1] * 2 + lane;
      return Element{p[0] * columns + column,
                     kernel.read(kResult, {}, true, {sums.value(lane), sums.value(2 + lane)}),
                     (p[0] < rows) & (column < columns)};
    });

    kernel.set("BITS", format_.bits);
    kernel.set("NIBBLES", static_cast<int>(format_.bits == 4));
    kernel.set("INTEGERS", static_cast<int>(teams_.integers));
    kernel.set("CHUNKS", chunks);
    kernel.set("OCTETS", chunk() / 8);
    kernel.set("THREADS", teams.threads);
    kernel.set("LANES", teams.lanes);
    kernel.set("STEPS", teams.steps);
    kernel.set("TURNS", ceil_div(pass_octets, teams.threads));
    kernel.set("SUBGROUP", teams.subgroup);
    kernel.set("EXACT_SUBGROUPS",
               static_cast<int>(teams.subgroup > 1 && !kernel.target().wider_subgroups));
    kernel.set("SHUFFLES", std::countr_zero(static_cast<unsigned>(teams.subgroup)));
    kernel.set("ROWS", teams.rows);
    kernel.set("COLUMNS", teams.columns);
    kernel.set("MATRICES", matrices);
    kernel.set("ROW_TEAMS", row_teams);
    kernel.set("NORMALIZES", static_cast<int>(format_.normalizes));
    kernel.launch("quantized/matvec.wgsl", row_teams * column_groups);
  }

 private:
  int chunk() const { return matvec_chunk(format_); }

  void write_loaders(KernelWriter& kernel, int matrix, const Signature& at) const {
    const Dim last_column = kernel.node().shape[1] - 1;
    const int shift = matrix * kOperandsPerMatrix;
    const int words = chunk() * format_.bits / 32;
    // Always 8 lanes, so that the template can index every case alike.
    kernel.function(
        fmt::format("load_words{}", matrix), at, Type::U32, 8, [&](const Index& p, int lane) {
          if (lane >= words) return zero(Type::U32);
          return kernel.read(kWords + shift, {min(p[0], last_column), p[1] * words + lane});
        });
    kernel.function(
        fmt::format("block{}", matrix), at, Type::F32, 2, [&](const Index& p, int lane) {
          return kernel.read((lane == 0 ? kScale : kZero) + shift,
                             {min(p[0], last_column), p[1] / (format_.block_size / chunk())});
        });
    kernel.split_off_fetches();
  }

  QuantizedProduct format_;
  Teams teams_;
};

}  // namespace

int64_t Teams::workgroup_bytes(const Node& product) const {
  const int chunk = matvec_chunk(*as<QuantizedProduct>(product)) * (integers ? 2 : 4) + 16;
  return int64_t{rows} *
         (lanes * steps * chunk + threads / subgroup * (matrix_count(product) * columns + 1) * 4);
}

KernelPtr matvec_kernel(const QuantizedProduct& format, const Teams& teams) {
  return std::make_shared<QuantizedVectorProduct>(format, teams);
}

}  // namespace fuselage
