#include "primitives/product.h"

#include <algorithm>

#include "primitives/reduce.h"
#include "select/selector.h"
#include "select/tiling.h"

namespace fuselage {
namespace {

constexpr int kMaxVectorCount = 4;
constexpr int64_t kExactInFloat = int64_t{1} << 24;
constexpr int64_t kDepthAlignment = 64;

// Cuts the depth into `count` shares, which become a batch.
std::vector<Operand> split_depth(Value product, const ProductSizes& sizes, Type type,
                                 const Dim& count, const Dim& share) {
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
  return sizes.rows.typical() >= target.matrix_tile &&
         sizes.columns.typical() >= target.matrix_tile &&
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
                            split_depth(product, sizes, Type::F32, count, share));
  return reduce(product.graph(), Reducer::Sum, DType::I32, product.shape(), {count},
                [&](const Index& i, const Index& r) {
                  return partial.at({i[0] * count + r[0], i[1], i[2]});
                });
}

// The sum of the splits fuses into whatever reads it, unless it is one of several variants.
Value in_splits(Value product, const TileChoice& choice, Selector& s) {
  const ProductSizes& sizes = choice.sizes;
  const Dim& splits = choice.splits;
  const Type type = compute_type(product.dtype());
  const Dim share = ceil_div(sizes.depth, choice.tiling.depth * splits) * choice.tiling.depth;
  const Value partial = s.scratch(s.graph.apply(tiled_product(choice.tiling),
                                                type == Type::F32 ? DType::F32 : product.dtype(),
                                                {sizes.batch * splits, sizes.rows, sizes.columns},
                                                split_depth(product, sizes, type, splits, share)));
  return s.graph.map(product.dtype(), product.shape(), [&](const Index& i) {
    Expr sum = partial.at({i[0] * splits, i[1], i[2]});
    for (int split = 1; split < choice.most_splits; ++split)
      sum = sum + partial.at({i[0] * splits + split, i[1], i[2]}, Expr(split) < splits);
    return sum;
  });
}

Value in_tiles(Value product, Selector& s) {
  const bool halves = as<Product>(*product.node())->terms.half_operands ||
                      (product.dtype() == DType::F32 && s.target.f16_products);
  const bool matrix_units = halves && is_float(product.dtype()) && s.target.matrix_tile > 0;
  std::vector<Selector::Alternative> alternatives;
  for (const TileChoice& choice : choose_tiles(sizes_of(*product.node()), matrix_units, s)) {
    alternatives.push_back({choice.when, [&, choice] {
                              if (!choice.splits.is(1)) return in_splits(product, choice, s);
                              return s.graph.apply(tiled_product(choice.tiling), product.dtype(),
                                                   product.shape(), product->operands);
                            }});
  }
  return s.either(product, std::move(alternatives));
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
    // Rows that are only a batch are often few, but need not be.
    offer("tiles", (sizes.rows.typical() > kMaxVectorCount || !sizes.rows.is_constant()) &&
                       sizes.columns.typical() > kMaxVectorCount &&
                       sizes.depth.typical() > kMaxVectorCount);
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
  if (form == "reduction") return as_reduction(node);
  const bool batch_only = !sizes.rows.is_constant() && sizes.rows.typical() <= kMaxVectorCount;
  const Dim few = batch_only ? at_least(kMaxVectorCount, sizes.rows) : 0;
  return s.either(node, {{few, [&] { return as_reduction(node); }},
                         {1 - few, [&] { return in_tiles(node, s); }}});
}

}  // namespace fuselage
