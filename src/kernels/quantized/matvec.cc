#include "kernels/quantized/matvec.h"

#include <bit>

#include "base/error.h"
#include "graph/views.h"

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
    write_weight_loaders(kernel, format_, {{padded_columns, chunks}});
    write_pair_store(kernel, padded_rows, padded_columns);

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
    kernel.set("ROW_TEAMS", row_teams);
    kernel.launch("quantized/matvec.wgsl", row_teams * column_groups);
  }

 private:
  int chunk() const { return matvec_chunk(format_); }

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
