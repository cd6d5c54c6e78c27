// Classification losses.
#include "onnx/lowering.h"
#include "onnx/ops/normalization.h"
#include "primitives/reduce.h"

namespace fuselage::onnx {
namespace {

Value negative_log_likelihood(Lowering& c, Value scores) {
  const Value labels = c.input(1);
  const Dim classes = scores.dim(1);
  require_shape(labels, join({scores.dim(0)}, part(scores.shape(), 2)), "the target");
  if (c.has_input(2)) require_shape(c.input(2), {classes}, "the weights");
  const auto counts = [&](const Index& i) {
    if (!c.node.has("ignore_index")) return Expr(true);
    return !equal(labels.at(i), Expr::literal(Type::I64, c.node.integer("ignore_index")));
  };
  const auto label = [&](const Index& i) {
    return checked_index(c.graph, select(counts(i), labels.at(i), 0), classes);
  };
  const Body weight = [&](const Index& i) {
    return c.has_input(2) ? c.input(2).at({label(i)}, counts(i)) : cast(Type::F32, counts(i));
  };
  const Body loss = [&](const Index& i) {
    return 0.0F - scores.at(join({i[0], label(i)}, part(i, 1)), counts(i)) * weight(i);
  };
  const auto total = [&](const Body& body) {
    return reduce(c.graph, Reducer::Sum, DType::F32, {}, labels.shape(),
                  [&](const Index&, const Index& r) { return body(r); })
        .at({});
  };
  const std::string reduction = c.node.text("reduction", "mean");
  if (reduction == "none") return c.graph.map(c.output_type(), labels.shape(), loss);
  return fill(c.graph, c.output_type(), {},
              reduction == "sum" ? total(loss) : total(loss) / total(weight));
}

void softmax_cross_entropy(Lowering& c) {
  const Value scores = move_axis(log_softmax(move_axis(c.input(0), 1, -1)), -1, 1);
  c.set(0, negative_log_likelihood(c, scores));
  c.set(1, scores);
}

}  // namespace

void add_losses(OperatorTable& t) {
  t.add_value("NegativeLogLikelihoodLoss",
              [](Lowering& c) { return negative_log_likelihood(c, c.input(0)); })
      .opsets(1, 22)
      .ports(3)
      .reads("ignore_index reduction=none|sum|mean");
  t.add("SoftmaxCrossEntropyLoss", softmax_cross_entropy)
      .opsets(1, 13)
      .ports(3, 2)
      .reads("ignore_index reduction=none|sum|mean");
}

}  // namespace fuselage::onnx
