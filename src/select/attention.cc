#include <algorithm>

#include "graph/bindings.h"
#include "kernels/attention/blocks.h"
#include "kernels/attention/decode.h"
#include "select/selector.h"

namespace fuselage {
namespace {

constexpr int kMaxDepth = 256;
constexpr int kSubgroups = 4;  // in a workgroup that uses matrix units
constexpr int kDecodeThreads = 256;
constexpr int kMaxHeads = 4;
// Up to here, walking the blocks of keys takes less time than a second dispatch to merge splits.
constexpr int kMaxUnsplitBlocks = 3;

int round_up(const Dim& size, int step) {
  return static_cast<int>(ceil_div(size, step).hint()) * step;
}

bool suits_fused_kernels(const Attention& a) {
  return a.depth.is_constant() && a.value_depth.is_constant() && a.keys > 0 && a.depth > 0 &&
         max(a.depth, a.value_depth) <= kMaxDepth;
}

// The quickest first, where there are enough workgroups.
std::vector<Blocks> block_candidates(DType dtype, const Attention& a, const Target& target) {
  std::vector<Blocks> blocks;
  const int unit = target.matrix_tile;
  const bool halves = dtype == DType::F16 || (dtype == DType::F32 && target.f16_products);
  // The threads that share a query each take whole vectors of a fragment's row.
  if (halves && unit > 0 && target.subgroup_size >= unit &&
      8 * target.subgroup_size <= unit * unit) {
    for (const int keys : {4 * unit, 2 * unit}) {
      blocks.push_back({true, kSubgroups * unit, keys, round_up(a.depth, 16),
                        round_up(a.value_depth, 16), kSubgroups * target.subgroup_size});
    }
  }
  for (const int queries : {64, 32, 16})
    blocks.push_back({false, queries, 32, round_up(a.depth, 4), round_up(a.value_depth, 32), 128});
  std::erase_if(blocks,
                [&](const Blocks& b) { return b.workgroup_bytes() > target.max_workgroup_bytes; });
  return blocks;
}

bool pays(const Blocks& blocks, const Attention& a, const Target& target) {
  const int64_t batch = a.batch.bucket();
  const int64_t queries = a.queries.bucket();
  // Short blocks of keys let more workgroups share a compute unit, which pays when there are
  // enough.
  if (blocks.matrix_units)
    return blocks.keys == 2 * target.matrix_tile ||
           batch * queries < target.matrix_tile * target.groups_to_fill(4);
  // More queries share each key that is read, but leave fewer workgroups.
  const int64_t groups = batch * ((queries + blocks.queries - 1) / blocks.queries);
  if (blocks.queries <= 32) return blocks.queries == 16 || groups >= target.groups_to_fill(1);
  // The longest blocks pay only where three fit on a compute unit.
  return groups >= target.groups_to_fill(4) &&
         blocks.workgroup_bytes() <= target.max_workgroup_bytes * 2 / 3;
}

Value in_blocks(DType dtype, const Attention& a, const std::vector<Blocks>& candidates,
                Selector& s) {
  std::vector<std::string> names;
  for (const Blocks& blocks : candidates) names.push_back(blocks.text());
  const auto best = std::find_if(candidates.begin(), candidates.end() - 1,
                                 [&](const Blocks& b) { return pays(b, a, s.target); });
  const Blocks& blocks =
      candidates[s.position("attention.blocks", names, best - candidates.begin())];
  return s.graph.apply(block_attention_kernel(blocks, a.zeroing), dtype,
                       {a.batch, a.queries, a.value_depth},
                       guarded_operands(a, 1 + a.queries.hint() / blocks.queries));
}

// How many neighbours in the batch visibly have the same keys and values, and fit a workgroup.
int heads_together(const Attention& a, const Target& target) {
  const int64_t bytes = DecodeSharing{kDecodeThreads, 1, 1}.workgroup_bytes(a);
  for (int heads = kMaxHeads; heads > 1; --heads) {
    if (!a.batch.surely_multiple_of(heads) || heads * bytes > target.max_workgroup_bytes) continue;
    const Index i = coordinates({a.batch / heads, a.keys, a.depth, a.value_depth});
    const auto reads = [&](int head) {
      const Expr g = i[0] * heads + head;
      const KeyRange range = a.visible ? a.visible(g, 0) : KeyRange{0, 0};
      return std::vector{a.key(g, i[1], i[2]), a.value(g, i[1], i[3]), range.first, range.end};
    };
    bool shared = true;
    for (int head = 1; head < heads; ++head)
      shared &= std::ranges::equal(reads(0), reads(head), &Expr::same_as);
    if (shared) return heads;
  }
  return 1;
}

DecodeSharing choose_sharing(const Attention& a, Selector& s) {
  const Target& target = s.target;
  const int sharing = heads_together(a, target);
  const bool busy = a.batch / sharing >= target.groups_to_fill(2);
  const auto fits = [&](const DecodeSharing& d) {
    return d.threads <= target.max_workgroup_threads &&
           d.workgroup_bytes(a) <= target.max_workgroup_bytes;
  };
  // A large workgroup for each head is the only parallelism that a short, lone sequence offers.
  const DecodeSharing large{2 * kDecodeThreads, 1, 1};
  DecodeSharing best = !busy && a.depth <= 64 && fits(large)
                           ? large
                           : DecodeSharing{kDecodeThreads, busy ? sharing : 1, 1};
  if (!busy && a.keys > kMaxUnsplitBlocks * best.threads) {
    const int splits = a.keys <= 32 * kDecodeThreads ? 8 : 32;
    best = {kDecodeThreads, a.batch / sharing * splits >= target.groups_to_fill(2) ? sharing : 1,
            splits};
  }
  best.splits = static_cast<int>(s.number("decode.splits", {1, 8, 32}, best.splits));
  if (sharing > 1)
    best.heads = static_cast<int>(s.number("decode.heads", {1, sharing}, best.heads));
  const bool may_be_large = a.depth <= 64 && fits({large.threads, best.heads, best.splits});
  best.threads = may_be_large
                     ? static_cast<int>(s.number("decode.threads", {kDecodeThreads, large.threads},
                                                 best.threads))
                     : kDecodeThreads;
  return best;
}

}  // namespace

Value select_attention(Value node, Selector& s) {
  const Attention a = attention_of(*node.node());
  std::vector<std::string> forms = {"unfused"};
  std::vector<Blocks> blocks;
  if (suits_fused_kernels(a) && BindingBudget(s.target).allows(*node.node())) {
    blocks = block_candidates(node.dtype(), a, s.target);
    if (!blocks.empty()) forms.emplace_back("blocks");
    if (a.queries.is(1)) forms.emplace_back("decode");
  }
  const std::string form = s.name("attention", forms, forms.back());
  if (form == "decode") return attend_one_query(s.graph, node.dtype(), a, choose_sharing(a, s));
  if (form == "blocks") return in_blocks(node.dtype(), a, blocks, s);
  return node->unfused != nullptr ? Value(node->unfused)
                                  : attend_in_steps(s.graph, node.dtype(), a);
}

}  // namespace fuselage
