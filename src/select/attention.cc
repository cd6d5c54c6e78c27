#include <algorithm>

#include "graph/bindings.h"
#include "kernels/attention/blocks.h"
#include "kernels/attention/decode.h"
#include "kernels/fragments.h"
#include "select/selector.h"

namespace fuselage {
namespace {

constexpr int kMaxDepth = 256;
constexpr int kSubgroups = 4;  // in a workgroup that uses matrix units
constexpr int kDecodeThreads = 256;
constexpr int kMaxHeads = 4;
constexpr int kMostFewQueries = 16;
constexpr int kManyQueries = 256;
constexpr int kManyKeys = 1024;
constexpr int kFewestSplitKeys = 256;
constexpr int kMostSplits = 32;
constexpr int kLongestBlock = 64;  // of keys; blocks of queries are about as long
// Up to here, walking the blocks of keys takes less time than a second dispatch to merge splits.
constexpr int kMaxUnsplitBlocks = 3;

int round_up(const Dim& size, int step) {
  return static_cast<int>(ceil_div(size, step).hint()) * step;
}

bool suits_fused_kernels(const Attention& a) {
  return a.depth.is_constant() && a.value_depth.is_constant() && a.keys > 0 && a.depth > 0 &&
         max(a.depth, a.value_depth) <= kMaxDepth;
}

// On matrix units, the threads that share a query each take eight columns at a time.
int columns_per_step(const Target& target) { return 8 * target.subgroup_size / target.matrix_tile; }

int fewest_matrix_keys(const Target& target) {
  return std::max(2 * target.matrix_tile, columns_per_step(target));
}

// The quickest first, where there are enough workgroups.
std::vector<Blocks> block_candidates(DType dtype, const Attention& a, const Target& target) {
  std::vector<Blocks> blocks;
  const int unit = target.matrix_tile;
  const bool halves = dtype == DType::F16 || (dtype == DType::F32 && target.f16_products);
  if (halves && target.has_open_fragments()) {
    // Two fragments of queries halve the reads of workgroup memory, while registers last.
    const int64_t depth = std::max(a.depth.hint(), a.value_depth.hint());
    const std::array large =
        depth <= 48 || depth > 96 ? std::array{1, 64} : std::array{2, depth <= 64 ? 64 : 32};
    for (const auto& [units, keys] : {large, {1, 32}}) {
      blocks.push_back({true, kSubgroups * units * fragment_rows(target), keys,
                        round_up(a.depth, 16), round_up(a.value_depth, 16),
                        kSubgroups * target.subgroup_size, true});
    }
  }
  if (halves && unit > 0 && target.subgroup_size >= unit) {
    for (const int keys : {2 * fewest_matrix_keys(target), fewest_matrix_keys(target)}) {
      const int64_t sums = (a.value_depth.hint() + keys) * unit / target.subgroup_size;
      if (keys > fewest_matrix_keys(target) && sums > target.max_matrix_sums) continue;
      blocks.push_back({true, kSubgroups * unit, keys, round_up(a.depth, 16),
                        round_up(a.value_depth, std::max(16, columns_per_step(target))),
                        kSubgroups * target.subgroup_size});
    }
  }
  for (const int queries : {64, 32, 16})
    blocks.push_back({false, queries, 32, round_up(a.depth, 4), round_up(a.value_depth, 32), 128});
  std::erase_if(blocks,
                [&](const Blocks& b) { return b.workgroup_bytes() > target.max_workgroup_bytes; });
  return blocks;
}

Dim pays_in_registers(const Blocks& blocks, const Attention& a, const Target& target) {
  if (blocks.queries == kSubgroups * fragment_rows(target))
    return blocks.keys == 32 || !a.keys.is_constant() ? 1 : at_least(a.keys, 4 * blocks.keys);
  // More queries gain a little, which padding or a last wave that is half empty can undo. With long
  // blocks of keys it is too little to repay one more variant, which is the slowest of all to
  // compile.
  const Dim queries = a.batch * a.queries;
  if (blocks.keys > 32 && !queries.is_constant()) return 0;
  const int64_t wave = target.groups_to_fill(2);
  const Dim room =
      ceil_div(a.batch * ceil_div(a.queries, blocks.queries), wave) * wave * blocks.queries;
  return at_least(10 * queries, (blocks.keys > 32 ? 9 : 8) * room) *
         at_least(a.queries, 3 * blocks.queries);
}

Dim pays(const Blocks& blocks, const Attention& a, const Target& target) {
  if (blocks.open_fragments) return pays_in_registers(blocks, a, target);
  // Short blocks of keys let more workgroups share a compute unit, which pays when there are
  // enough.
  if (blocks.matrix_units)
    return blocks.keys == fewest_matrix_keys(target)
               ? 1
               : 1 - at_least(a.batch * a.queries, target.matrix_tile * target.groups_to_fill(4));
  // More queries share each key that is read, but leave fewer workgroups.
  const Dim groups = a.batch * ceil_div(a.queries, blocks.queries);
  if (blocks.queries == 16) return 1;
  const Dim half_full = at_least(a.queries, blocks.queries / 2 + 1);
  if (blocks.queries == 32) return half_full * at_least(groups, target.groups_to_fill(1));
  // The longest blocks pay only where three fit on a compute unit.
  return blocks.workgroup_bytes() <= target.max_workgroup_bytes * 2 / 3
             ? half_full * at_least(groups, target.groups_to_fill(4))
             : 0;
}

Value in_blocks(DType dtype, const Attention& a, const std::vector<Blocks>& candidates,
                Totals totals, Selector& s) {
  std::vector<std::string> names;
  for (const Blocks& blocks : candidates) names.push_back(blocks.text());
  const Shape shape = {a.batch, a.queries, block_result_width(a.value_depth, totals)};
  std::vector<Selector::Alternative> alternatives;
  Dim open = 1;
  for (size_t at = 0; at < candidates.size(); ++at) {
    const Dim when = at + 1 < candidates.size() ? open * pays(candidates[at], a, s.target) : open;
    open = open - when;
    alternatives.push_back(
        {when, [&, at] {
           const Blocks& blocks = candidates[s.position("attention.blocks", names, at)];
           return s.graph.apply(block_attention_kernel(blocks, a.zeroing, totals), dtype, shape,
                                guarded_operands(a, 1 + a.queries.typical() / blocks.queries));
         }});
  }
  return s.either(dtype, shape, std::move(alternatives));
}

// A fixed number of queries, as a detector has, can be too few to fill the GPU. Then several
// workgroups share each block's keys.
Value in_blocks_or_splits(DType dtype, const Attention& a, const std::vector<Blocks>& candidates,
                          Selector& s) {
  const auto whole = [&] { return in_blocks(dtype, a, candidates, Totals::Applied, s); };
  if (!a.queries.is_constant() || a.keys.typical() < kManyKeys) return whole();
  const int64_t groups = ceil_div(a.queries, kLongestBlock).hint();  // for each of the batch
  // The sums must not count against the device's limits at sizes that do not use them.
  const int64_t largest_batch = std::max<int64_t>(
      a.batch.is_constant() ? a.batch.hint() : s.target.groups_to_fill(1) / groups, 1);
  Attention bounded = a;
  bounded.batch = least(a.batch, largest_batch);
  const Dim split_bytes =
      largest_batch * a.queries * block_result_width(a.value_depth, Totals::Stored) * 4;
  const int64_t most = std::min<int64_t>({s.target.groups_to_fill(2) / groups / a.batch.typical(),
                                          a.keys.typical() / kFewestSplitKeys, kMostSplits,
                                          s.target.max_binding_bytes / split_bytes.hint()});
  const auto splits = static_cast<int>(
      s.number("attention.splits", {1, 4, 8, 16, 32}, most < 4 ? 1 : power_below(most).hint()));
  if (splits == 1) return whole();
  const auto in_splits = [&] {
    const Attention parts = split_keys(bounded, splits, kLongestBlock);
    const Value sums = s.scratch(in_blocks(DType::F32, parts, candidates, Totals::Stored, s));
    const Value by_query = s.graph.map(
        DType::F32, {bounded.batch, a.queries * splits, sums.dim(2)}, [&](const Index& i) {
          return sums.at({i[0] * splits + i[1] % splits, i[1] / splits, i[2]});
        });
    return merge_splits(dtype, by_query, a, splits);
  };
  const Dim idle = at_least(largest_batch, a.batch);
  return s.either(dtype, {a.batch, a.queries, a.value_depth},
                  {{idle, in_splits}, {1 - idle, whole}});
}

int vector_width(DType dtype) { return 128 / bit_width(dtype); }

// Keys and values that lie across vectors are read one by one, by every block of queries.
bool repays_padding(DType dtype, const Attention& a) {
  const auto is_odd = [&](const Dim& depth) {
    return depth.hint() % (vector_width(dtype) / 2) != 0;
  };
  return !a.visible && a.queries.typical() >= kManyQueries &&
         (is_odd(a.depth) || is_odd(a.value_depth));
}

Attention with_padded_heads(Value node, Attention a) {
  a.padded_to = vector_width(node.dtype());
  const auto padded = [&](const MatrixElement& element, const Dim& depth) -> MatrixElement {
    const Shape shape = {a.batch, a.keys, round_up(depth, a.padded_to)};
    const Value copy = node.graph().map(
        node.dtype(), shape,
        [&](const Index& i) { return masked(element(i[0], i[1], i[2]), i[2] < depth); },
        Placement::Stored);
    return [copy](const Expr& g, const Expr& key, const Expr& d) { return copy.at({g, key, d}); };
  };
  a.key = padded(a.key, a.depth);
  a.value = padded(a.value, a.value_depth);
  return a;
}

// How many neighbours in the batch visibly have the same keys and values, and fit a workgroup.
int heads_together(const Attention& a, const Target& target) {
  const int64_t bytes = DecodeSharing{kDecodeThreads, 1, 1}.workgroup_bytes(a);
  for (int heads = kMaxHeads; heads > 1; --heads) {
    if (!a.batch.surely_multiple_of(heads) || heads * bytes > target.max_workgroup_bytes) continue;
    const Index i = coordinates({a.batch / heads, a.keys, a.depth, a.value_depth, a.queries});
    const auto reads = [&](int head) {
      const Expr g = i[0] * heads + head;
      const KeyRange range = a.visible ? a.visible(g, i[4]) : KeyRange{0, 0};
      return std::vector{a.key(g, i[1], i[2]), a.value(g, i[1], i[3]), range.first, range.end};
    };
    bool shared = true;
    for (int head = 1; head < heads; ++head)
      shared &= std::ranges::equal(reads(0), reads(head), &Expr::same_as);
    if (shared) return heads;
  }
  return 1;
}

Value by_query(DType dtype, const Attention& a, Selector& s) {
  const Target& target = s.target;
  const int sharing = heads_together(a, target);
  const auto may_be_large = [&](const DecodeSharing& d) {
    return a.depth <= 64 && 2 * kDecodeThreads <= target.max_workgroup_threads &&
           DecodeSharing{2 * kDecodeThreads, d.heads, d.splits}.workgroup_bytes(a) <=
               target.max_workgroup_bytes;
  };
  const auto with = [&](DecodeSharing d) {
    return [&, d]() mutable {
      d.splits = static_cast<int>(s.number("decode.splits", {1, 8, 32}, d.splits));
      if (sharing > 1) d.heads = static_cast<int>(s.number("decode.heads", {1, sharing}, d.heads));
      d.threads = may_be_large(d)
                      ? static_cast<int>(s.number("decode.threads",
                                                  {kDecodeThreads, 2 * kDecodeThreads}, d.threads))
                      : kDecodeThreads;
      const Value sums = attend_by_query(s.graph, dtype, a, d);
      return d.splits == 1 ? sums : merge_splits(dtype, s.scratch(sums), a, d.splits);
    };
  };
  const auto in_splits = [&](int splits) {
    const bool fills = a.batch.typical() / sharing * splits >= target.groups_to_fill(2);
    return with({kDecodeThreads, fills ? sharing : 1, splits});
  };
  // A large workgroup for each head is the only parallelism that a short, lone sequence offers.
  const int threads = may_be_large({0, 1, 1}) ? 2 * kDecodeThreads : kDecodeThreads;
  const Dim busy = at_least(a.batch / sharing * a.queries, target.groups_to_fill(2));
  const Dim is_long = at_least(a.keys, kMaxUnsplitBlocks * threads + 1);
  const Dim very_long = a.batch.is_constant() ? at_least(a.keys, 32 * kDecodeThreads + 1) : 0;
  return s.either(dtype, {a.batch, a.queries, a.value_depth},
                  {{busy, with({kDecodeThreads, sharing, 1})},
                   {(1 - busy) * (1 - is_long), with({threads, 1, 1})},
                   {(1 - busy) * (is_long - very_long), in_splits(8)},
                   {(1 - busy) * very_long, in_splits(32)}});
}

// A block of queries walks its keys alone, so a few queries leave most of the GPU idle. Taken one
// by one they read the keys again, which costs less for as long as that fills no more than the GPU.
Dim has_few_queries(const Attention& a, const Target& target) {
  const Dim room = target.groups_to_fill(2) * (1 + at_least(a.keys, kManyKeys));
  return at_least(kMostFewQueries, a.queries) * at_least(room, a.batch * a.queries) *
         at_least(a.keys, 8 * a.queries);
}

}  // namespace

bool decodes(const Node& attention) {
  const Dim& queries = attention.shape[1];
  const std::optional<Dim::Linear> count = queries.as_linear();
  return count && count->constant == 0 && count->factors.size() == 1 &&
         queries.common_factor() == 1 &&
         attention.operands[kKey].extents[1].hash() != queries.hash();
}

Value select_attention(Value node, Selector& s) {
  Attention a = attention_of(*node.node());
  // An open size of a head is fixed in practice, unless it follows a length.
  for (Dim* depth : {&a.depth, &a.value_depth}) {
    if (depth->hash() != a.keys.hash() && depth->hash() != a.queries.hash() && *depth <= kMaxDepth)
      *depth = depth->pin();
  }
  std::vector<std::string> forms = {"unfused"};
  std::string preferred = forms.back();
  std::vector<Blocks> blocks;
  if (suits_fused_kernels(a) && BindingBudget(s.target).allows(*node.node())) {
    blocks = block_candidates(node.dtype(), a, s.target);
    if (!blocks.empty()) forms.emplace_back("blocks");
    preferred = forms.back();
    if (a.queries.is_constant() && a.queries <= kMostFewQueries) forms.emplace_back("decode");
    if (a.queries.is(1) || has_few_queries(a, s.target).is(1)) preferred = forms.back();
  }
  const std::string form = s.name("attention", forms, preferred);
  if (form == "unfused")
    return node->unfused != nullptr ? Value(node->unfused)
                                    : attend_in_steps(s.graph, node.dtype(), a);

  Attention unsurveyed = a;
  unsurveyed.survey = nullptr;
  Dim few = form == "decode" ? 1 : 0;
  if (decodes(*node.node())) few = greatest(at_least(1, a.queries), has_few_queries(a, s.target));
  if (few.is(0) && repays_padding(node.dtype(), a)) a = with_padded_heads(node, a);
  return s.either(node,
                  {{few, [&] { return by_query(node.dtype(), unsurveyed, s); }},
                   {1 - few, [&] { return in_blocks_or_splits(node.dtype(), a, blocks, s); }}});
}

}  // namespace fuselage
