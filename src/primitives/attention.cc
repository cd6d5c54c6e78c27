#include "primitives/attention.h"

#include "base/error.h"
#include "graph/math.h"
#include "graph/views.h"
#include "primitives/mask_survey.h"
#include "primitives/reduce.h"
#include "primitives/rows.h"

namespace fuselage {
namespace {

KeyRange visible_keys(const Attention& a, const Expr& batch, const Expr& query) {
  if (!a.visible) return {0, a.keys};
  const KeyRange range = a.visible(batch, query);
  return {clamp(range.first, 0, a.keys), clamp(range.end, 0, a.keys)};
}

Expr visible_score(const Attention& a, const Expr& product, const Index& at) {
  const KeyRange range = visible_keys(a, at[0], at[1]);
  return select((at[2] >= range.first) & (at[2] < range.end), a.score(product, at), -kInfinity);
}

Expr is_seen(const Attention& a, const Expr& batch, const Expr& key) {
  return (key >= visible_keys(a, batch, 0).first) &
         (key < visible_keys(a, batch, a.queries - 1).end);
}

// Zero where no query looks, since a weight of zero would not hide a NaN.
Expr visible_value(const Attention& a, const Expr& batch, const Expr& key, const Expr& column) {
  return masked(a.value(batch, key, column), is_seen(a, batch, key));
}

std::vector<Operand> operands_of(const Attention& a) {
  const auto matrix = [&](const Dim& rows, const Dim& columns, const MatrixElement& element) {
    return Operand({a.batch, rows, columns},
                   [&](const Index& i) { return element(i[0], i[1], i[2]); });
  };
  const auto range = [&](const Index& i) {
    return a.visible ? a.visible(i[0], i[1]) : KeyRange{0, a.keys};
  };
  const auto scores = [&](const auto& score) {
    return Operand({a.batch, a.queries, a.keys},
                   [&](const Index& i) { return score(Expr::arg(0, Type::F32), i); });
  };
  std::vector<Operand> operands = {
      matrix(a.queries, a.depth, a.query),
      matrix(a.keys, ceil_div(a.depth, a.padded_to) * a.padded_to, a.key),
      matrix(a.keys, ceil_div(a.value_depth, a.padded_to) * a.padded_to, a.value),
      scores(a.score),
      Operand({a.batch, a.queries}, [&](const Index& i) { return range(i).first; }),
      Operand({a.batch, a.queries}, [&](const Index& i) { return range(i).end; }),
      Operand({a.batch}, [&](const Index& i) { return a.sink ? a.sink(i[0]) : Expr(-kInfinity); })};
  if (a.survey) {
    operands.push_back(
        matrix(ceil_div(a.queries, kSurveyedQueries), static_cast<int>(kSurveyFields), a.survey));
    operands.push_back(scores(a.clear_score));
  }
  return operands;
}

}  // namespace

std::string SoftmaxAttention::describe() const {
  return fmt::format("attention, zeroing {}", static_cast<int>(zeroing));
}

Value attend(Graph& graph, DType dtype, const Attention& a) {
  const auto form = std::make_shared<SoftmaxAttention>();
  form->zeroing = a.zeroing;
  form->limits_keys = a.visible != nullptr;
  form->has_sink = a.sink != nullptr;
  return graph.apply(form, dtype, {a.batch, a.queries, a.value_depth}, operands_of(a));
}

Attention split_keys(const Attention& a, int splits, int alignment) {
  Attention parts = a;
  parts.batch = a.batch * splits;
  parts.sink = nullptr;
  for (MatrixElement* element : {&parts.query, &parts.key, &parts.value, &parts.survey}) {
    if (!*element) continue;
    *element = [whole = *element, splits](const Expr& batch, const Expr& row, const Expr& column) {
      return whole(batch / splits, row, column);
    };
  }
  for (auto* score : {&parts.score, &parts.clear_score}) {
    if (!*score) continue;
    *score = [whole = *score, splits](const Expr& product, const Index& at) {
      return whole(product, {at[0] / splits, at[1], at[2]});
    };
  }
  const Dim share = ceil_div(a.keys, splits * alignment) * alignment;
  parts.visible = [a, splits, share](const Expr& batch, const Expr& query) {
    const KeyRange range = visible_keys(a, batch / splits, query);
    const Expr start = batch % splits * share;
    return KeyRange{max(range.first, start), min(range.end, start + share)};
  };
  return parts;
}

Attention attention_of(const Node& node) {
  const SoftmaxAttention& form = *as<SoftmaxAttention>(node);
  const std::vector<Operand>& operands = node.operands;
  const Shape& keys = operands[kKey].extents;
  const auto score_of = [&](AttentionOperand operand) {
    return [body = operands[operand].body](const Expr& product, const Index& at) {
      return substitute(body, at, {product});
    };
  };
  Attention a{node.shape[0],
              node.shape[1],
              keys[1],
              keys[2],
              node.shape[2],
              elements_of(operands[kQuery]),
              elements_of(operands[kKey]),
              elements_of(operands[kValue]),
              score_of(kScore),
              form.zeroing};
  if (form.limits_keys) {
    a.visible = [first = operands[kFirstKey], end = operands[kEndKey]](const Expr& batch,
                                                                       const Expr& query) {
      return KeyRange{first.at({batch, query}), end.at({batch, query})};
    };
  }
  if (form.has_sink)
    a.sink = [sink = operands[kSink]](const Expr& batch) { return sink.at({batch}); };
  if (operands.size() > kSurvey) {
    a.survey = elements_of(operands[kSurvey]);
    a.clear_score = score_of(kClearScore);
  }
  return a;
}

std::vector<Operand> guarded_operands(const Attention& attention, int64_t key_rereads) {
  Attention guarded = attention;
  guarded.visible = std::bind_front(visible_keys, attention);
  // One query reads no key outside its range, so nothing needs hiding.
  if (!attention.queries.is(1)) guarded.value = std::bind_front(visible_value, attention);
  std::vector<Operand> operands = operands_of(guarded);
  operands[kKey].rereads = operands[kValue].rereads = key_rereads;
  return operands;
}

Value attention_scores(Graph& graph, DType dtype, const Attention& a) {
  // Reading a key that no query sees may fail the run, as through an unmapped page.
  const auto key = [&](const Expr& g, const Expr& k, const Expr& n) {
    return masked(a.key(g, n, k), is_seen(a, g, n));
  };
  const Value products = multiply(graph, DType::F32, {a.batch, a.queries, a.keys, a.depth}, a.query,
                                  key, {.half_operands = dtype == DType::F16});
  return graph.map(DType::F32, products.shape(),
                   [&](const Index& i) { return visible_score(a, products.at(i), i); });
}

Value attention_weights(Graph& graph, DType dtype, const Attention& a) {
  Value scores = attention_scores(graph, dtype, a);
  if (a.sink) {
    const auto sink = [&](const Index& i) { return a.sink(i[0]); };
    scores = concat({scores, graph.map(DType::F32, {a.batch, a.queries, 1}, sink)}, 2);
  }
  const Value weights = softmax(scores);
  const Value peaks = reduce_axes(Reducer::Max, scores, {2});
  return graph.map(DType::F32, {a.batch, a.queries, a.keys}, [&](const Index& i) {
    const Expr w = weights.at(i);
    if (a.zeroing == Zeroing::AllMasked)
      return select(
          equal(bitcast(Type::U32, peaks.at({i[0], i[1], 0})), bitcast(Type::U32, -kInfinity)),
          0.0F, w);
    return a.zeroing == Zeroing::AnyNaN ? select(is_nan(w), 0.0F, w) : w;
  });
}

Value attend_in_steps(Graph& graph, DType dtype, const Attention& a) {
  const Value weights = attention_weights(graph, dtype, a);
  return multiply(
      graph, dtype, {a.batch, a.queries, a.value_depth, a.keys},
      [&](const Expr& g, const Expr& m, const Expr& k) { return weights.at({g, m, k}); },
      [&](const Expr& g, const Expr& k, const Expr& n) { return visible_value(a, g, k, n); });
}

}  // namespace fuselage
