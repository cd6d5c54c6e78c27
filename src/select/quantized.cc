#include "graph/bindings.h"
#include "kernels/quantized/matvec.h"
#include "select/selector.h"

namespace fuselage {
namespace {

constexpr int kWordsInFlight = 32;

// Beyond this, tiles repay their padding.
int few_rows(DType dtype, const Target& target) {
  return dtype == DType::F16 && target.matrix_tile > 0 ? 4 : 8;
}

// Each thread asks for as many weights at once as its registers hold, which hides their latency.
Teams choose_teams(const Node& product, Selector& s) {
  const Target& target = s.target;
  const QuantizedProduct& format = *as<QuantizedProduct>(product);
  const int chunk = matvec_chunk(format);
  const int64_t chunks = ceil_div(product.operands[kInput].extents[1], chunk).pin();
  const int loads = kWordsInFlight / std::max(chunk * format.bits / 32, 4) / matrix_count(product);
  const int subgroup = target.subgroup_size > 64 ? 1 : std::max(target.subgroup_size, 1);
  const bool may_round = format.may_round_input && product.dtype == DType::F16 &&
                         format.bits >= 4 && target.byte_dots && subgroup >= 4;

  Teams teams{may_round && s.flag("matvec.integers", true), subgroup, std::max(subgroup, 32), 256,
              product.shape[0].is(1) ? 1 : 4};
  const auto fits = [&](const Teams& t) {
    return t.steps * t.columns <= loads && t.threads <= target.max_workgroup_threads &&
           t.workgroup_bytes(product) <= target.max_workgroup_bytes;
  };
  while (teams.rows > 1 && teams.workgroup_bytes(product) > target.max_workgroup_bytes)
    teams.rows /= 2;
  // Doubles a setting, up to `most`, for as long as that fits and is wanted.
  const auto settle = [&](std::string_view name, int Teams::* setting, int most,
                          const auto& wants_more) {
    std::vector<int64_t> values = {teams.*setting};
    int64_t preferred = 0;
    for (Teams t = teams;;) {
      if (preferred == 0 && !wants_more(t)) preferred = t.*setting;
      if ((t.*setting *= 2) > most || !fits(t)) break;
      values.push_back(t.*setting);
    }
    teams.*setting =
        static_cast<int>(s.number(name, values, preferred > 0 ? preferred : values.back()));
  };
  const auto groups = [&](const Teams& t) { return product.shape[1].typical() / t.width(); };
  settle("matvec.steps", &Teams::steps, loads,
         [&](const Teams& t) { return int64_t{t.steps} * t.lanes < chunks; });
  // A long input takes longer to prepare, so more teams share it.
  settle("matvec.threads", &Teams::threads, 512, [&](const Teams& t) {
    return t.steps * t.rows > 4 && groups(t) >= target.groups_to_fill(2);
  });
  settle("matvec.columns", &Teams::columns, 4,
         [&](const Teams& t) { return groups(t) >= target.groups_to_fill(t.rows > 1 ? 2 : 3); });
  return teams;
}

}  // namespace

Value select_quantized_product(Value node, Selector& s) {
  const bool fused = node->unfused != nullptr;
  const Dim few = at_least(few_rows(node.dtype(), s.target), node.dim(0));
  if (fused) {
    // What is fused for a few rows has to be stored for many.
    std::vector<std::string> forms = {"unfused"};
    if (BindingBudget(s.target).allows(*node.node())) forms.emplace_back("matvec");
    if (s.name("quantized", forms, few.is(1) ? forms.back() : forms.front()) == "unfused")
      return Value(node->unfused);
  }
  const Dim vector = fused ? 1 : s.when("quantized.matvec", few);
  const auto matvec = [&] {
    return s.use(node,
                 matvec_kernel(*as<QuantizedProduct>(*node.node()), choose_teams(*node.node(), s)));
  };
  const auto product = [&] {
    return multiply_dequantized(s.graph.map(node.dtype(), node->operands[kInput]),
                                matrix_of(*node.node()));
  };
  return s.either(node, {{vector, matvec}, {1 - vector, product}});
}

}  // namespace fuselage
