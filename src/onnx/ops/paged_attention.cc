// PagedAttention. Each token is a sequence of its own, with one query, that reads the cache through
// the block table.
#include "onnx/ops/heads.h"
#include "primitives/reduce.h"
#include "primitives/scatter.h"

namespace fuselage::onnx {
namespace {

enum PagedInput : uint8_t {
  kPagedQuery,
  kPagedKey,
  kPagedValue,
  kKeyCache,
  kValueCache,
  kStarts,
  kPastLengths,
  kBlockTable,
  kPagedCosines,
  kPagedSines,
  kSlots,
  kPagedSink,
  kPagedQueryGain,
  kPagedKeyGain,
};

enum Fact : uint8_t { kSequence, kPosition, kLength, kFactCount };

// I32 [tokens, facts], all in range of the block table.
Value locate_tokens(Lowering& c, const Dim& tokens, const Dim& capacity) {
  const Value starts = c.input(kStarts);
  const Dim batch = c.input(kBlockTable).dim(0);
  require_shape(starts, {batch + 1}, "cumulative_sequence_length");
  require_shape(c.input(kPastLengths), {batch}, "past_seqlens");
  const Value sequences =
      reduce(c.graph, Reducer::Sum, DType::I32, {tokens}, {batch - 1},
             [&](const Index& i, const Index& r) { return starts.at({r[0] + 1}) <= i[0]; });
  const auto fact = [&](const Index& i) {
    const Expr sequence = sequences.at({i[0]});
    const Expr shift = c.input(kPastLengths).at({sequence}) - starts.at({sequence});
    const Expr position = shift + i[0];
    const Expr length = shift + starts.at({sequence + 1});
    const Expr valid = (position >= 0) & (position < length) & (length <= capacity);
    return select(equal(i[1], +kSequence), sequence,
                  select(equal(i[1], +kPosition),
                         check(clamp(position, 0, capacity - 1), valid, c.graph.origin()),
                         clamp(length, 0, capacity)));
  };
  return c.graph.map(DType::I32, {tokens, +kFactCount}, fact, Placement::Stored);
}

void paged_attention(Lowering& c) {
  const auto one_each = [&](size_t input) {
    if (!c.has_input(input)) return Value();
    require(c.input(input).rank() == 2, "the query, key and value must be [tokens, width]");
    return reshape(c.input(input), {c.input(input).dim(0), 1, c.input(input).dim(1)});
  };
  HeadAttention a =
      grouped_heads(c.node, one_each(kPagedQuery), one_each(kPagedKey), one_each(kPagedValue));
  const Value table = c.input(kBlockTable);
  const Dim tokens = a.query.dim(0);
  const Dim blocks = c.input(kKeyCache).dim(0);
  const Dim block_size = c.input(kKeyCache).dim(1).pin();
  const Shape cache = {blocks, block_size, a.key.dim(1), a.query.dim(3)};
  require(table.rank() == 2 && !table.empty() && product(cache) > 0,
          "the block table must be a matrix, and neither it nor the cache may be empty");
  require_shape(a.key, {tokens, cache[2], 1, cache[3]}, "the key");
  require_shape(a.value, a.key.shape(), "the value");
  if (c.has_input(kSlots)) require_shape(c.input(kSlots), {tokens}, "slot_mapping");
  const Dim capacity = table.dim(1) * block_size;
  const Value facts = locate_tokens(c, tokens, capacity);
  const auto fact = [&](const Expr& token, Fact which) {
    return cast(Type::Index, facts.at({token, +which}));
  };
  const auto slot_of = [&](const Expr& token, const Expr& position) {
    const Expr block = table.at({fact(token, kSequence), position / block_size});
    const Expr safe = clamp(cast(Type::Index, block), 0, blocks - 1);
    return Index{check(safe, equal(block, safe), c.graph.origin()), position % block_size};
  };

  if (c.has_input(kPagedQueryGain) || c.has_input(kPagedKeyGain))
    normalize_heads(c.node, a, c.input(kPagedQueryGain), c.input(kPagedKeyGain));
  if (c.node.flag("do_rotary")) {
    for (Value* x : {&a.query, &a.key}) {
      *x = rotate_by_position(*x, 2 * c.input(kPagedCosines).dim(-1),
                              c.node.flag("rotary_interleaved"), c.input(kPagedCosines),
                              c.input(kPagedSines),
                              [&](const Index& i) { return fact(i[0], kPosition); });
    }
  }
  const auto append = [&](size_t input, size_t output, Value added) {
    require_shape(c.input(input), cache, "a cache");
    const Value present = scatter(c.input(input), added.shape(), [&](const Index& i) {
      if (!c.has_input(kSlots))
        return Update{join(slot_of(i[0], fact(i[0], kPosition)), {i[1], i[3]}), added.at(i)};
      const Expr given = c.input(kSlots).at({i[0]});
      const Expr slot = checked_index(c.graph, given, blocks * block_size);
      return Update{{slot / block_size, slot % block_size, i[1], i[3]}, added.at(i), given >= 0};
    });
    c.set(output, present);
    const auto gathered = [&](const Index& i) {
      return present.at(join(slot_of(i[0], i[2]), {i[1], i[3]}));
    };
    return c.graph.map(present.dtype(), {tokens, cache[2], capacity, cache[3]}, gathered,
                       Placement::Inline);
  };
  a.key = append(kKeyCache, 1, a.key);
  a.value = append(kValueCache, 2, a.value);

  a.scale = microsoft_scale(c.node);
  a.add_softcap(c.node.real("softcap", 0.0F));
  const int64_t window = std::min(c.node.integer("local_window_size", -1), kMaxElements);
  a.visible = [&](const Expr& token, const Expr&) {
    const Expr end = fact(token, kPosition) + 1;
    return KeyRange{window > 0 ? end - window : 0,
                    c.node.flag("is_causal", true) ? end : fact(token, kLength)};
  };
  if (c.has_input(kPagedSink)) a.add_sinks(c.input(kPagedSink));
  c.set(0, reshape(a.result(), {tokens, a.query.dim(1) * cache[3]}));
}

Reason decline_paged(const Node& node) {
  if (!node.has_output(1) || !node.has_output(2))
    return "it updates its caches without naming them as outputs";
  return {};
}

}  // namespace

void add_paged_attention(OperatorTable& t) {
  t.add("PagedAttention", paged_attention, kMicrosoft)
      .ports(17, 3)
      .reads(
          "do_rotary? is_causal? kv_num_heads local_window_size num_heads rotary_interleaved? "
          "scale softcap")
      .reads(kHeadNormAttributes)
      .ignores(
          "k_cache_dtype=|float16|bfloat16 k_quant_type=NONE kv_cache_layout=SEPARATE "
          "rotary_offset=0 "
          "v_cache_dtype=|float16|bfloat16 v_head_size v_quant_type=NONE")
      .decline = decline_paged;
}

}  // namespace fuselage::onnx
