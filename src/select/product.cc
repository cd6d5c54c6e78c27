#include "primitives/product.h"

#include <algorithm>

#include "primitives/reduce.h"
#include "select/selector.h"
#include "select/tiles.h"

namespace fuselage {
namespace {

constexpr int kMaxVectorCount = 4;
constexpr int64_t kSplitCounts[] = {1, 2, 3, 4, 6, 8, 12, 16};
constexpr int64_t kExactInFloat = int64_t{1} << 24;
constexpr int64_t kDepthAlignment = 64;

// Cuts the depth into `count` shares, which become a batch.
std::vector<Operand> split_depth(Value product, Type type, const Dim& count, const Dim& share) {
  const ProductSizes sizes = sizes_of(*product.node());
  const auto depth = [&](const Expr& g, const Expr& k) { return g % count * share + k; };
  return product_operands(
      {sizes.batch * count, sizes.rows, sizes.columns, share}, type,
      [&](const Expr& g, const Expr& m, const Expr& k) {
        return product->operands[0].at({g / count, m, depth(g, k)}, depth(g, k) < sizes.depth);
      },
      [&](const Expr& g, const Expr& k, const Expr& n) {
        return product->operands[1].at({g / count, depth(g, k), n}, depth(g, k) < sizes.depth);
      });
}

Value as_reduction(Value product) {
  return reduce(product.graph(), Reducer::Sum, product.dtype(), product.shape(),
                {sizes_of(*product.node()).depth}, [&](const Index& i, const Index& k) {
                  return product->operands[0].at({i[0], i[1], k[0]}) *
                         product->operands[1].at({i[0], k[0], i[2]});
                });
}

// Centred bytes are exact in f16, and so are f32 sums of as many terms as stay below 2^24.
int64_t longest_exact_sum(Value product) {
  return kExactInFloat / as<Product>(*product.node())->terms.largest / kDepthAlignment *
         kDepthAlignment;
}

bool suits_exact_halves(Value product, const Target& target) {
  if (target.matrix_tile == 0 || as<Product>(*product.node())->terms.largest == 0) return false;
  const ProductSizes sizes = sizes_of(*product.node());
  return sizes.rows >= target.matrix_tile && sizes.columns >= target.matrix_tile &&
         product.size() * ceil_div(sizes.depth, longest_exact_sum(product)) * sizeof(float) <=
             target.max_binding_bytes;
}

Value in_exact_halves(Value product) {
  const ProductSizes sizes = sizes_of(*product.node());
  const int64_t longest = longest_exact_sum(product);
  const Dim count = ceil_div(sizes.depth, longest);
  const Dim share = !sizes.depth.is_constant() ? longest
                    : count.is(1)
                        ? sizes.depth
                        : ceil_div(sizes.depth, count * kDepthAlignment) * kDepthAlignment;
  const Value partial =
      product.graph().apply(std::make_shared<Product>(ProductTerms{.half_operands = true}),
                            DType::F32, {sizes.batch * count, sizes.rows, sizes.columns},
                            split_depth(product, Type::F32, count, share));
  return reduce(product.graph(), Reducer::Sum, DType::I32, product.shape(), {count},
                [&](const Index& i, const Index& r) {
                  return partial.at({i[0] * count + r[0], i[1], i[2]});
                });
}

std::pair<Tiling, int64_t> choose_tiling(const ProductSizes& sizes, bool matrix_units,
                                         Selector& s) {
  // A plan serves a range of sizes, so it must not suit only the middle of it.
  const ProductWork typical{sizes.batch.bucket(), sizes.rows.bucket(), sizes.columns.bucket(),
                            sizes.depth.bucket()};
  const ProductWork largest{sizes.batch.bucket_top(), sizes.rows.bucket_top(),
                            sizes.columns.bucket_top(), sizes.depth.bucket_top()};
  const std::vector<TileCandidate> tiles = tile_candidates(matrix_units, s.target);
  const auto possible_splits = [&](const Tiling& tiling) {
    std::vector<int64_t> counts;
    for (const int64_t count : kSplitCounts) {
      if ((count - 1) * tiling.depth < typical.depth) counts.push_back(count);
    }
    return counts;
  };
  std::vector<std::string> names;
  std::vector<std::pair<double, int64_t>> best;  // for each tile: a time, and its splits
  for (const TileCandidate& tile : tiles) {
    names.push_back(tile.tiling.text());
    best.emplace_back(1e300, 1);
    for (const int64_t splits : possible_splits(tile.tiling)) {
      const double time = tile.microseconds(typical, splits, s.target) +
                          tile.microseconds(largest, splits, s.target);
      best.back() = std::min(best.back(), {time, splits});
    }
  }
  const auto quickest = std::ranges::min_element(best, {}, &std::pair<double, int64_t>::first);
  const size_t at = s.position("product.tile", std::move(names), quickest - best.begin());
  return {tiles[at].tiling,
          s.number("product.splits", possible_splits(tiles[at].tiling), best[at].second)};
}

Value in_tiles(Value product, Selector& s) {
  const ProductSizes sizes = sizes_of(*product.node());
  const Type type = compute_type(product.dtype());
  const bool halves = as<Product>(*product.node())->terms.half_operands ||
                      (product.dtype() == DType::F32 && s.target.f16_products);
  const auto [tiling, splits] =
      choose_tiling(sizes, halves && type == Type::F32 && s.target.matrix_tile > 0, s);
  if (splits == 1)
    return s.graph.apply(tiled_product(tiling), product.dtype(), product.shape(),
                         product->operands);

  // The sum of the splits fuses into whatever reads it.
  const Dim share = ceil_div(sizes.depth, tiling.depth * splits) * tiling.depth;
  const Value partial = s.graph.apply(
      tiled_product(tiling), type == Type::F32 ? DType::F32 : product.dtype(),
      {sizes.batch * splits, sizes.rows, sizes.columns}, split_depth(product, type, splits, share));
  return s.graph.map(product.dtype(), product.shape(), [&, splits = splits](const Index& i) {
    Expr sum = partial.at({i[0] * splits, i[1], i[2]});
    for (int split = 1; split < splits; ++split)
      sum = sum + partial.at({i[0] * splits + split, i[1], i[2]});
    return sum;
  });
}

}  // namespace

Value select_product(Value node, Selector& s) {
  const ProductSizes sizes = sizes_of(*node.node());
  std::vector<std::string> forms = {"reduction"};
  std::string preferred = "reduction";
  const auto offer = [&](const char* form, bool better) {
    forms.emplace_back(form);
    if (better) preferred = form;
  };
  if (bit_width(node.dtype()) < 64) {
    offer("tiles", sizes.rows > kMaxVectorCount && sizes.columns > kMaxVectorCount &&
                       sizes.depth > kMaxVectorCount);
  }
  if (suits_exact_halves(node, s.target)) offer("exact halves", true);
  // Merged weights are one tensor, which is slow to read from several bindings.
  if (node->unfused != nullptr)
    offer("unfused", sizes.depth * sizes.columns * 4 > s.target.max_binding_bytes);

  const std::string form = s.name("product", forms, preferred);
  if (form == "unfused") {
    for (const auto& [part, original] : as<MergedProduct>(*node.node())->parts)
      s.graph.replace(part, original);
    return Value(node->unfused);
  }
  if (form == "exact halves") return in_exact_halves(node);
  return form == "tiles" ? in_tiles(node, s) : as_reduction(node);
}

}  // namespace fuselage
