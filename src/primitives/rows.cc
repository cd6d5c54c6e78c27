#include "primitives/rows.h"

#include "graph/math.h"
#include "graph/views.h"

namespace fuselage {
namespace {

Expr row_length(Value x, int axis) {
  return cast(Type::F32, product(part(x.shape(), normalize_axis(axis, x.rank()))));
}

template <typename Form>
Value transform_as(std::string name, Value x, int axis, const std::vector<RowStage>& stages,
                   const RowFormula& result, std::optional<DType> dtype = {}) {
  axis = normalize_axis(axis, x.rank());
  if (x.empty()) return x;
  const Shape flat = {product(part(x.shape(), 0, axis)), product(part(x.shape(), axis))};
  const Value matrix = reshape(x, flat);
  std::vector<Operand> operands = {Operand(matrix)};
  const auto primitive = std::make_shared<Form>();
  primitive->name = std::move(name);
  std::vector<Reducer>& reducers = primitive->reducers;
  std::vector<Expr> statistics;
  const auto add = [&](const RowFormula& formula) {
    operands.emplace_back(
        Shape(), [&](const Index&) { return formula(Expr::arg(0, Type::F32), statistics); });
  };
  for (const RowStage& stage : stages) {
    add(stage.term);
    reducers.push_back(stage.reducer);
    statistics.push_back(Expr::arg(static_cast<int>(reducers.size()), Type::F32));
  }
  add(result);
  return reshape(x.graph().apply(primitive, dtype.value_or(x.dtype()), flat, std::move(operands)),
                 x.shape());
}

}  // namespace

Value transform_rows(std::string name, Value x, int axis, const std::vector<RowStage>& stages,
                     const RowFormula& result, std::optional<DType> dtype) {
  return transform_as<RowTransform>(std::move(name), x, axis, stages, result, dtype);
}

Value softmax(Value x) {
  const auto weight = [](const Expr& v, const std::vector<Expr>& s) { return exp(v - s[0]); };
  return transform_as<Softmax>(
      "softmax", x, -1,
      {{Reducer::Max, [](const Expr& v, const auto&) { return v; }}, {Reducer::Sum, weight}},
      [&](const Expr& v, const auto& s) { return weight(v, s) * (1.0F / s[1]); });
}

Value layer_norm(Value x, int axis, float epsilon) {
  const Expr length = row_length(x, axis);
  // The variance is taken about the mean: E[x^2] - E[x]^2 cancels when the mean is large.
  const auto centred = [&](const Expr& v, const std::vector<Expr>& s) { return v - s[0] / length; };
  return transform_rows(
      "layer_norm", x, axis,
      {{Reducer::Sum, [](const Expr& v, const auto&) { return v; }},
       {Reducer::Sum, [&](const Expr& v, const auto& s) { return centred(v, s) * centred(v, s); }}},
      [&](const Expr& v, const auto& s) { return centred(v, s) * rsqrt(s[1] / length + epsilon); });
}

Value rms_norm(Value x, int axis, float epsilon) {
  const Expr length = row_length(x, axis);
  return transform_as<RmsNorm>(
      "rms_norm", x, axis, {{Reducer::Sum, [](const Expr& v, const auto&) { return v * v; }}},
      [&](const Expr& v, const auto& s) { return v * rsqrt(s[0] / length + epsilon); });
}

}  // namespace fuselage
