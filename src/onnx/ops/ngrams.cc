// Counting and hashing the n-grams of integer tokens.
#include <algorithm>

#include "onnx/lowering.h"
#include "primitives/reduce.h"
#include "primitives/scatter.h"

namespace fuselage::onnx {
namespace {

constexpr int64_t kLongestHashedGram = 64;

template <typename T>
Value table_of(Graph& graph, DType dtype, const std::vector<T>& elements) {
  const auto bytes = std::as_bytes(std::span(elements));
  return graph.constant(dtype, {elements.size()}, {bytes.begin(), bytes.end()});
}

// How often each of `grams`, [count, n], occurs in each row of `tokens`.
Value count_grams(Value tokens, Value grams, int64_t max_skip) {
  const int64_t n = grams.dim(1).pin();
  const Dim length = tokens.dim(1);
  const Shape window = {n == 1 ? 1 : min(max_skip, length) + 1, length};
  return reduce(tokens.graph(), Reducer::Sum, DType::F32, {tokens.dim(0), grams.dim(0)}, window,
                [&](const Index& i, const Index& r) {
                  const Expr fits = r[1] + (r[0] + 1) * (n - 1) < length;
                  Expr matches = fits;
                  for (int64_t k = 0; k < n; ++k) {
                    const Expr token = tokens.at({i[0], r[1] + (r[0] + 1) * k}, fits);
                    matches = matches & equal(cast(Type::I64, token), grams.at({i[1], k}));
                  }
                  return matches;
                });
}

Value tf_idf(Lowering& c) {
  const Value x = c.input(0);
  require(x.rank() == 1 || x.rank() == 2, "the input has rank {}, not 1 or 2", x.rank());
  const Value tokens = reshape(x, {x.rank() == 1 ? 1 : x.dim(0), x.dim(-1)});
  const Value pool = table_of(c.graph, DType::I64, c.node.integers("pool_int64s"));
  const std::vector<int64_t> indexes = c.node.integers("ngram_indexes");
  require(!indexes.empty() && std::ranges::min(indexes) >= 0, "ngram_indexes is empty or negative");
  const Value columns = table_of(c.graph, DType::I64, indexes);
  const std::vector<int64_t> starts = join(c.node.integers("ngram_counts"), {pool.size().pin()});

  const std::string mode = c.node.text("mode");
  const Value weights = c.node.has("weights") && mode != "TF"
                            ? table_of(c.graph, DType::F32, c.node.reals("weights"))
                            : fill(c.graph, DType::F32, columns.shape(), 1);

  Value counts = fill(c.graph, DType::F32, {tokens.dim(0), Dim(std::ranges::max(indexes)) + 1}, 0);
  Dim first = 0;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    const Dim count = (Dim(starts[n]) - starts[n - 1]) / n;
    const Value grams = reshape(slice(pool, 0, starts[n - 1], count * n), {count, n});
    const Value targets = slice(columns, 0, first, count);
    const Value scales = slice(weights, 0, first, count);
    first = first + count;
    if (n < c.node.integer("min_gram_length") || n > c.node.integer("max_gram_length")) continue;
    const Value found = count_grams(tokens, grams, c.node.integer("max_skip_count"));
    const auto update = [&](const Index& i) {
      const Expr frequency = mode == "IDF" ? min(found.at(i), 1.0F) : found.at(i);
      return Update{{i[0], cast(Type::Index, targets.at({i[1]}))}, frequency * scales.at({i[1]})};
    };
    counts = scatter(counts, found.shape(), update, Combine::Add);
  }

  return x.rank() == 1 ? reshape(counts, {counts.size()}) : counts;
}

enum HashInput : uint8_t { kIds, kMultipliers, kSizes, kPastIds, kOffsets, kEndToken, kSegments };

void ngram_hash_mapping(Lowering& c) {
  const Value ids = c.input(kIds);
  const int64_t longest = c.node.integer("max_ngram_size");
  const int64_t heads = c.node.integer("n_head_per_ngram");
  require(ids.rank() == 2 && longest >= 2 && longest <= kLongestHashedGram && heads > 0,
          "it needs ids of rank 2, n-grams of 2 to {} ids, and at least one head",
          kLongestHashedGram);
  const Dim hashes = Dim(longest - 1) * heads;
  const Value multipliers = c.input(kMultipliers);
  require(multipliers.rank() == 1 && multipliers.dim(0) >= longest,
          "there must be at least {} multipliers", longest);
  require_shape(c.input(kSizes), {hashes}, "vocab_sizes");
  if (c.has_input(kOffsets)) require_shape(c.input(kOffsets), {hashes}, "head_offsets");
  if (c.has_input(kSegments)) require_shape(c.input(kSegments), ids.shape(), "segment_ids");
  const Shape state = {ids.dim(0), longest - 1};
  const Expr padding = c.has_input(kEndToken)
                           ? c.scalar(kEndToken)
                           : Expr::literal(compute_type(ids.dtype()), c.node.integer("pad_id"));
  const Value past =
      c.has_input(kPastIds) ? c.input(kPastIds) : fill(c.graph, ids.dtype(), state, padding);
  require_shape(past, state, "past_ids");
  const Value all = concat({past, ids}, 1);
  const bool resets = c.has_input(kEndToken) && c.node.integer("reset_on_eos", 0) != 0;
  const auto ends_segment = [&](const Expr& row, const Expr& position) {
    if (!c.has_input(kSegments)) return Expr(false);
    const auto segment = [&](const Expr& at) { return c.input(kSegments).at({row, max(at, 0)}); };
    return !equal(segment(position), segment(position + 1));
  };
  c.set(0, c.graph.map(ids.dtype(), join(ids.shape(), {hashes}), [&](const Index& i) {
    Expr mix = zero(padding.type());
    Expr cut_off = false;
    for (int64_t back = 0; back < longest; ++back) {
      const Expr id = all.at({i[0], i[1] + longest - 1 - back});
      if (back > 0) cut_off = cut_off | ends_segment(i[0], i[1] - back);
      if (back > 0 && resets) cut_off = cut_off | equal(id, padding);
      const Expr term = select(cut_off, padding, id) * multipliers.at({back});
      mix = select(i[2] / heads + 2 > back, mix ^ term, mix);
    }
    const Expr size = c.input(kSizes).at({i[2]});
    const Expr rest = mix % check(size, size > 0, c.graph.origin());
    const Expr hash = select(rest < 0, rest + size, rest);
    return c.has_input(kOffsets) ? hash + c.input(kOffsets).at({i[2]}) : hash;
  }));
  c.set(1, slice(all, 1, ids.dim(1), longest - 1));
}

}  // namespace

void add_ngrams(OperatorTable& t) {
  t.add("NGramHashMapping", ngram_hash_mapping, kMicrosoft)
      .ports(7, 2)
      .reads("max_ngram_size n_head_per_ngram pad_id reset_on_eos");
  t.add_value("TfIdfVectorizer", tf_idf)
      .opsets(1, 9)
      .reads(
          "max_gram_length max_skip_count min_gram_length mode=TF|IDF|TFIDF ngram_counts "
          "ngram_indexes pool_int64s weights");
}

}  // namespace fuselage::onnx
