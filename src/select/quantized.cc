#include <algorithm>

#include "graph/bindings.h"
#include "kernels/quantized/few_rows.h"
#include "kernels/quantized/matvec.h"
#include "primitives/rows.h"
#include "select/selector.h"

namespace fuselage {
namespace {

constexpr int kWordsInFlight = 32;

constexpr int kMostFewRows = 32;  // each 16 of them decode the weights again

bool suits_fragments(DType dtype, const Target& target) {
  return dtype == DType::F16 && target.has_open_fragments();
}

// Beyond this, matrix units or tiles repay their padding.
int most_vector_rows(DType dtype, const Target& target) {
  if (suits_fragments(dtype, target)) return 1;
  return dtype == DType::F16 && target.matrix_tile > 0 ? 4 : 8;
}

// Wider workgroups read the input less often, and more subgroups keep more weights in flight.
FewRowsTiling choose_few_rows(const Node& product, int rows, Selector& s) {
  const Target& target = s.target;
  FewRowsTiling tiling{rows, 1, 4};
  const auto groups = [&] { return product.shape[1].typical() / tiling.columns(target); };
  while (tiling.units < rows / 4 && groups() >= target.groups_to_fill(tiling.units == 1 ? 2 : 4))
    tiling.units *= 2;
  tiling.units = static_cast<int>(s.number("few_rows.units", {1, 2, 4}, tiling.units));
  const int64_t chunks =
      ceil_div(product.operands[kInput].extents[1], matvec_chunk(*as<QuantizedProduct>(product)))
          .typical();
  std::vector<int64_t> fitting = {tiling.parts};
  int64_t preferred = tiling.parts;
  for (FewRowsTiling more = tiling; (more.parts *= 2) <= 16;) {
    if (more.workgroup_bytes(product, target) > target.max_workgroup_bytes ||
        more.parts * target.subgroup_size > target.max_workgroup_threads)
      break;
    fitting.push_back(more.parts);
    if (2 * more.parts < chunks && groups() * more.parts <= target.groups_to_fill(40))
      preferred = more.parts;
  }
  tiling.parts = static_cast<int>(s.number("few_rows.parts", fitting, preferred));
  return tiling;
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

bool fits_one_binding(Value tensor, const Target& target) {
  constexpr int64_t kPadding = 32;  // elements that a buffer has to spare
  const int bits = bit_width(tensor.dtype());
  return tensor.size() <= std::min(target.max_binding_bytes * 8 / bits,
                                   target.max_buffer_bytes * 8 / bits - kPadding);
}

// Whether the weights are joined depends on the device alone, so that all plans share them.
Value select_merged(Value node, const MergedQuantizedProduct& merged, Selector& s) {
  std::vector<Value> weights;
  for (const int operand : {kWords, kScale, kZero}) {
    visit(node->operands[operand].body, [&](const Expr& load) {
      if (load->op == Op::Load) weights.emplace_back(load->node);
    });
  }
  const BindingBudget budget(s.target);
  const bool joined = std::ranges::all_of(s.graph.live_nodes(weights), [&](Value step) {
    return fits_one_binding(step, s.target) && budget.allows(*step.node());
  });
  std::vector<std::string> forms = {"apart"};
  if (joined && fits_one_binding(node, s.target)) forms.emplace_back("merged");
  if (s.name("projections", forms, merged.saves_dispatches ? forms.back() : forms.front()) ==
      "merged")
    return merged.whole;

  for (const auto& [reader, original] : merged.parts) s.graph.replace(reader, original);
  if (joined) {
    for (const auto& [product, twin] : merged.on_joined_weights) s.graph.replace(product, twin);
  }
  return Value(node->unfused);
}

Value as_matvec(Value node, Selector& s) {
  const QuantizedProduct format = *as<QuantizedProduct>(*node.node());
  return s.use(node, matvec_kernel(format, choose_teams(*node.node(), s)));
}

Value in_few_rows(Value node, int rows, Selector& s) {
  const QuantizedProduct format = *as<QuantizedProduct>(*node.node());
  return s.use(node, few_rows_kernel(format, choose_few_rows(*node.node(), rows, s)));
}

// For one matrix and no normalisation.
Value in_tiles(Value node, int64_t fewest_rows) {
  return multiply_dequantized(node.graph().map(node.dtype(), node->operands[kInput]),
                              matrix_of(*node.node()), fewest_rows);
}

Value beyond_eight_rows(Value node, Selector& s) {
  const Dim few = s.when("quantized.few_rows", at_least(kMostFewRows, node.dim(0)));
  return s.either(node, {{few, [&] { return in_few_rows(node, 16, s); }},
                         {1 - few, [&] { return in_tiles(node, kMostFewRows + 1); }}});
}

Value normalized_input(Value fused, Selector& s) {
  const std::vector<Operand>& operands = fused->operands;
  // In f32, which the input may need, though only the result is stored.
  const Value x = s.graph.map(DType::F32, operands[kInput]);
  const Value norm = transform_rows(
      "rms_norm", x, -1, {{Reducer::Sum, [](const Expr& v, const auto&) { return v * v; }}},
      [&](const Expr& v, const auto& sums) {
        return v * substitute(operands[kFactor].body, {}, sums);
      },
      fused.dtype());
  return s.scratch(
      s.finished(norm, [&](const Index& i, const Expr& v) { return v * operands[kGain].at(i); }));
}

// What is fused for a few rows has to be stored for many.
Value in_steps(Value fused, Selector& s) {
  const Value x = as<QuantizedProduct>(*fused.node())->normalizes
                      ? normalized_input(fused, s)
                      : s.graph.map(fused.dtype(), fused->operands[kInput]);
  const auto product = [&](int matrix) {
    const Value step = multiply_quantized(x, matrix_of(*fused.node(), matrix));
    // If the model reads this product elsewhere too, it may have its kernels already.
    return as<QuantizedProduct>(*step.node()) != nullptr ? beyond_eight_rows(step, s) : step;
  };
  if (matrix_count(*fused.node()) == 1) return product(0);
  const Value first = s.scratch(product(0));
  return s.finished(product(1), [&](const Index& i, const Expr& second) {
    return substitute(fused->operands[kResult].body, {}, {first.at(i), second});
  });
}

Value select_fused(Value node, Selector& s) {
  const Dim few = at_least(most_vector_rows(node.dtype(), s.target), node.dim(0));
  const Dim eight = at_least(8, node.dim(0));
  std::vector<std::string> forms = {"unfused"};
  std::string preferred = forms.back();
  if (BindingBudget(s.target).allows(*node.node())) {
    if (suits_fragments(node.dtype(), s.target)) forms.emplace_back("few rows");
    if (!eight.is(0)) preferred = forms.back();
    forms.emplace_back("matvec");
    if (few.is(1)) preferred = forms.back();
  }
  const std::string form = s.name("quantized", forms, preferred);
  if (form == "unfused") return Value(node->unfused);
  if (form == "matvec") return as_matvec(node, s);
  if (eight.is_constant()) return in_few_rows(node, 8, s);
  return s.either(node, {{eight, [&] { return in_few_rows(node, 8, s); }},
                         {1 - eight, [&] { return in_steps(node, s); }}});
}

}  // namespace

Value select_quantized_product(Value node, Selector& s) {
  if (const auto* merged = as<MergedQuantizedProduct>(*node.node()))
    return select_merged(node, *merged, s);
  if (node->unfused != nullptr) return select_fused(node, s);
  const Dim few = at_least(most_vector_rows(node.dtype(), s.target), node.dim(0));
  const bool fragments = suits_fragments(node.dtype(), s.target);
  // A single token has a plan of its own.
  const Dim vector = s.when("quantized.matvec", fragments && !few.is_constant() ? 0 : few);
  const Dim eight =
      fragments ? (1 - vector) * s.when("few_rows.eight", at_least(8, node.dim(0))) : 0;
  const auto more = [&] { return fragments ? beyond_eight_rows(node, s) : in_tiles(node, 0); };
  return s.either(node, {{vector, [&] { return as_matvec(node, s); }},
                         {eight, [&] { return in_few_rows(node, 8, s); }},
                         {1 - vector - eight, more}});
}

}  // namespace fuselage
