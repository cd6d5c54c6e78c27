// GroupQueryAttention: attention over a cache that is updated in place.
#include "onnx/ops/heads.h"
#include "primitives/scatter.h"

namespace fuselage::onnx {
namespace {

enum GroupQueryInput : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotalLength,
  kCosines,
  kSines,
  kPositions,
  kBias,
  kSink,
  kKeyScale,
  kValueScale,
  kQueryGain,
  kKeyGain,
  kTokenCounts,
};

// Where each sequence of the batch stands. Only the longest length is known on the host.
// With query_seqlens the new tokens are padded on the right, and that length is just a bound.
class Lengths {
 public:
  Lengths(Lowering& c, const Dim& batch, const Dim& added)
      : last_(c.input(kLastPositions)), added_(added), origin_(c.graph.origin()) {
    require(c.input(kTotalLength).size() == 1, "total_sequence_length must be a scalar");
    require(last_.size() == batch, "seqlens_k must have one element for each sequence");
    longest_ = c.integers(kTotalLength)[0];
    require(longest_ >= added, "total_sequence_length is {}, less than the {} new tokens",
            longest_.hint(), added.hint());
    if (c.has_input(kTokenCounts)) {
      counts_ = c.input(kTokenCounts);
      require_shape(counts_, {batch}, "query_seqlens");
    }
    first_prompt_ = counts_ ? Expr(false) : Expr(longest_) <= added;
  }

  const Dim& longest() const { return longest_; }
  // Guarded, unlike its other uses.
  bool first_prompt() const { return !counts_ && longest_ == added_; }
  Expr total(const Expr& batch) const { return clamp(last(batch), 0, longest_ - 1) + 1; }
  // A first prompt is padded on the right, so it starts at 0 whatever its length.
  Expr past(const Expr& batch) const {
    return select(first_prompt_, 0, max(total(batch) - count(batch), 0));
  }
  Expr checked_past(const Expr& batch, const Dim& cached) const {
    const Expr least = counts_ ? Expr(0) : select(first_prompt_, 0, added_ - 1);
    Expr valid = (last(batch) >= least) & (last(batch) < longest_);
    if (counts_) {
      valid = valid & equal(counts_.at({batch}), min(count(batch), total(batch))) &
              (past(batch) <= cached);
    }
    return check(past(batch), valid, origin_);
  }
  bool padded() const { return static_cast<bool>(counts_); }
  Expr is_real(const Expr& batch, const Expr& token) const {
    return counts_ ? token < min(count(batch), total(batch)) : Expr(true);
  }

 private:
  Expr count(const Expr& batch) const {
    return counts_ ? clamp(cast(Type::Index, counts_.at({batch})), 0, added_) : Expr(added_);
  }
  Expr last(const Expr& batch) const { return cast(Type::Index, last_.at_flat(batch)); }

  Value last_;
  Value counts_;
  Dim added_;
  Dim longest_;
  Expr first_prompt_;
  int origin_;
};

Value rotate_tokens(Lowering& c, Value x, const Lengths& lengths) {
  // Models with one table for short contexts and one for long ones keep them end to end.
  const int64_t second_table = c.options.rotary_cache_offset;
  const int64_t offset = second_table > 0 && lengths.longest() > second_table ? second_table : 0;
  if (c.has_input(kPositions) && !lengths.first_prompt())
    require_shape(c.input(kPositions), {x.dim(0), x.dim(2)}, "position_ids");
  const auto position = [&](const Index& i) {
    const Expr& batch = i[0];
    const Expr& token = i[2];
    if (!c.has_input(kPositions)) return lengths.past(batch) + token + offset;
    const Value given = c.input(kPositions);
    return (lengths.first_prompt() ? given.at_flat(0) + token : given.at({batch, token})) + offset;
  };
  return rotate_by_position(x, 2 * c.input(kCosines).dim(-1), c.node.flag("rotary_interleaved"),
                            c.input(kCosines), c.input(kSines), [&](const Index& i) {
                              return select(lengths.is_real(i[0], i[2]), position(i), 0);
                            });
}

// A past with room for the new tokens keeps its size, and so can share the present's buffer.
Value append(Lowering& c, size_t past_input, Value tokens, const Lengths& lengths) {
  Shape shape = tokens.shape();
  shape[2] = c.has_input(past_input) ? c.input(past_input).dim(2) : 0;
  Value base =
      c.has_input(past_input) ? c.input(past_input) : fill(c.graph, tokens.dtype(), shape, 0);
  require_shape(base, shape, "the past");
  // Exporters leave the cache's depth open; declaring it anew lets kernels use whole vectors.
  if (base->kind == fuselage::Node::Kind::Input)
    base = c.graph.input(base->input, base.dtype(), shape);
  const Dim cached = shape[2];
  require(lengths.padded() || shape[2] + tokens.dim(2) >= lengths.longest(),
          "total_sequence_length is {}, but the past and the new tokens hold only {}",
          lengths.longest().hint(), (shape[2] + tokens.dim(2)).hint());
  if (shape[2] < lengths.longest()) {
    const Value past = base;
    shape[2] = lengths.longest();
    base = c.graph.map(past.dtype(), shape,
                       [&](const Index& i) { return past.at(i, i[2] < past.dim(2)); });
  }
  return scatter(base, tokens.shape(), [&](const Index& i) {
    // With one check for both caches, their updates share no buffer and run side by side.
    const Expr past =
        past_input == kPastKey ? lengths.checked_past(i[0], cached) : lengths.past(i[0]);
    return Update{.coords = {i[0], i[1], past + i[2], i[3]},
                  .value = tokens.at(i),
                  .mask = lengths.is_real(i[0], i[2]),
                  .distinct = true};
  });
}

// Clears the rows of [batch, heads, tokens, any] that belong to padding.
Value without_padding(Value x, const Lengths& lengths) {
  if (!lengths.padded()) return x;
  return x.graph().map(x.dtype(), x.shape(), [&](const Index& i) {
    return select(lengths.is_real(i[0], i[2]), x.at(i), 0);
  });
}

// As on the CPU provider, keys that a query does not see get 0.
Value visible_scores(const HeadAttention& a) {
  const Value scores = a.scores(a.steps.size(), false);
  return scores.graph().map(scores.dtype(), scores.shape(), [&](const Index& i) {
    const KeyRange seen = a.visible(i[0], i[2]);
    return select((i[3] >= seen.first) & (i[3] < seen.end), scores.at(i), 0);
  });
}

void group_query_attention(Lowering& c) {
  HeadAttention a =
      grouped_heads(c.node, c.input(kQuery), c.optional_input(kKey), c.optional_input(kValue));
  const Dim added = a.query.dim(2);
  require_shape(a.key, {a.query.dim(0), a.key.dim(1), a.key.dim(2), a.query.dim(3)}, "the key");
  require_shape(a.value, a.key.shape(), "the value");
  // A layer that shares another's cache brings no keys of its own.
  const bool borrows = a.key.dim(2) == 0 && added > 0;
  require(borrows || a.key.dim(2) == added, "the query and the key differ in length");
  const Lengths lengths(c, a.query.dim(0), added);
  if (c.has_input(kQueryGain) || c.has_input(kKeyGain))
    normalize_heads(c.node, a, c.input(kQueryGain), c.input(kKeyGain));
  if (c.node.flag("do_rotary")) {
    a.query = rotate_tokens(c, a.query, lengths);
    if (!borrows) a.key = rotate_tokens(c, a.key, lengths);
  }
  c.set(1, append(c, kPastKey, a.key, lengths));
  c.set(2, append(c, kPastValue, a.value, lengths));
  a.key = slice(c.outputs[1], 2, 0, lengths.longest());
  a.value = slice(c.outputs[2], 2, 0, lengths.longest());

  a.scale = microsoft_scale(c.node);
  a.zero_if_all_masked = true;
  a.add_softcap(c.node.real("softcap", 0.0F));
  if (c.has_input(kBias)) a.add_bias(slice(c.input(kBias), -1, 0, lengths.longest()));
  const bool causal = c.node.flag("causal", true);
  const int64_t window = c.node.integer("local_window_size", -1);
  a.visible = [&](const Expr& batch, const Expr& query) {
    if (!causal) return KeyRange{0, lengths.total(batch)};
    const Expr end = lengths.past(batch) + query + 1;
    return KeyRange{window >= 0 ? end - std::min(window, kMaxElements) : 0,
                    min(end, lengths.total(batch))};
  };
  if (c.has_input(kSink)) {
    a.add_sinks(c.input(kSink));
  } else if (c.node.integer("smooth_softmax", 0) == 1) {
    a.sink = [](const Expr&) { return Expr(0.0F); };
  }
  c.set(0, join_heads(without_padding(a.result(), lengths)));
  if (!c.node.has_output(3)) return;
  const bool weights = c.node.integer("qk_output", 0) == 2;
  c.set(3, without_padding(weights ? a.weights() : visible_scores(a), lengths));
}

}  // namespace

void add_group_query(OperatorTable& t) {
  t.add("GroupQueryAttention", group_query_attention, kMicrosoft)
      .ports(17, 4)
      .reads(
          "causal? do_rotary? kv_num_heads local_window_size num_heads qk_output=0|1|2 "
          "rotary_interleaved? scale smooth_softmax=-1|0|1 softcap")
      .reads(kHeadNormAttributes)
      .ignores("k_quant_type=NONE kv_cache_bit_width sliding_window_cache=0 v_quant_type=NONE");
}

}  // namespace fuselage::onnx
