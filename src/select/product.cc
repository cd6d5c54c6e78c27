#include "primitives/product.h"

#include <algorithm>

#include "graph/views.h"
#include "kernels/matmul/thin.h"
#include "primitives/reduce.h"
#include "select/arrange.h"
#include "select/selector.h"
#include "select/tiling.h"

namespace fuselage {
namespace {

constexpr int kMaxVectorCount = 4;
constexpr int64_t kExactInFloat = int64_t{1} << 24;
constexpr int64_t kDepthAlignment = 64;
constexpr int64_t kManyTerms = 128;
constexpr int64_t kFewestThinWeights = 1 << 17;  // with fewer, latency counts and not traffic
constexpr int64_t kFewestStreamedWeights = 1 << 22;
constexpr int64_t kPieceDepth = 1024;
constexpr int64_t kFewestPieces = 16;  // tiles share out a depth among so many by themselves
constexpr int64_t kWidestDeepProduct = 256;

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

bool has_byte_terms(Value product) { return as<Product>(*product.node())->terms.largest > 0; }

// Centred bytes are exact in f16, and so are f32 sums of as many terms as stay below 2^24.
int64_t longest_exact_sum(Value product) {
  return kExactInFloat / as<Product>(*product.node())->terms.largest / kDepthAlignment *
         kDepthAlignment;
}

bool suits_exact_halves(Value product, const Target& target) {
  if (target.matrix_tile == 0 || !has_byte_terms(product)) return false;
  const ProductSizes sizes = sizes_of(*product.node());
  return (sizes.rows.typical() >= target.matrix_tile || !sizes.rows.is_constant()) &&
         sizes.columns.typical() >= target.matrix_tile &&
         product.size() * ceil_div(sizes.depth, longest_exact_sum(product)) * sizeof(float) <=
             target.max_binding_bytes;
}

// A batch of shorter products of type `partial_type`, and their sum.
Value in_pieces(Value product, const Dim& count, const Dim& share, DType partial_type,
                const ProductTerms& terms, Selector& s) {
  const ProductSizes sizes = sizes_of(*product.node());
  const Value partial = s.scratch(
      product.graph().apply(std::make_shared<Product>(terms), partial_type,
                            {sizes.batch * count, sizes.rows, sizes.columns},
                            split_depth(product, sizes, compute_type(partial_type), count, share)));
  return reduce(product.graph(), Reducer::Sum, product.dtype(), product.shape(), {count},
                [&](const Index& i, const Index& r) {
                  return partial.at({i[0] * count + r[0], i[1], i[2]});
                });
}

// A small result of a very long sum, as a Gram matrix is, has too few tiles to fill the GPU.
bool is_deep(Value product, const Target& target) {
  const auto [batch, rows, columns, depth] = sizes_of(*product.node());
  const auto is_narrow = [](const Dim& side) {
    return side.is_constant() && side <= kWidestDeepProduct;
  };
  return is_float(product.dtype()) && is_narrow(rows) && is_narrow(columns) &&
         depth.typical() > kFewestPieces * kPieceDepth &&
         (batch.typical() * ceil_div(rows, 64) * ceil_div(columns, 64) * kFewestPieces).hint() <
             target.groups_to_fill(2);
}

Value in_exact_halves(Value product, Selector& s) {
  const ProductSizes sizes = sizes_of(*product.node());
  const int64_t longest = longest_exact_sum(product);
  const Dim count = ceil_div(sizes.depth, longest);
  const Dim share = !sizes.depth.is_constant() ? longest
                    : count.is(1)
                        ? sizes.depth
                        : ceil_div(sizes.depth, count * kDepthAlignment) * kDepthAlignment;
  return in_pieces(product, count, share, DType::F32, {.half_operands = true}, s);
}

// The sum of the splits fuses into whatever reads it, unless it is one of several variants.
Value in_splits(Value product, const KernelPtr& kernel, int slab, const ProductSizes& sizes,
                const Dim& splits, int64_t most_splits, Selector& s) {
  const Type type = compute_type(product.dtype());
  const Dim share = ceil_div(sizes.depth, slab * splits) * slab;
  const Value partial =
      s.scratch(s.graph.apply(kernel, type == Type::F32 ? DType::F32 : product.dtype(),
                              {sizes.batch * splits, sizes.rows, sizes.columns},
                              split_depth(product, sizes, type, splits, share)));
  return s.graph.map(product.dtype(), product.shape(), [&](const Index& i) {
    Expr sum = partial.at({i[0] * splits, i[1], i[2]});
    for (int split = 1; split < most_splits; ++split)
      sum = sum + partial.at({i[0] * splits + split, i[1], i[2]}, Expr(split) < splits);
    return sum;
  });
}

TermKind kind_of_terms(Value product, const Target& target) {
  if (!is_float(product.dtype())) return TermKind::Plain;
  if (as<Product>(*product.node())->terms.half_operands ||
      (product.dtype() == DType::F32 && target.f16_products))
    return can_arrange(product) ? TermKind::ArrangedHalves : TermKind::Halves;
  const Dim depth = sizes_of(*product.node()).depth;
  return depth.is_constant() && depth >= kManyTerms ? TermKind::ManyFloats : TermKind::Plain;
}

Value in_tiles(Value product, const std::vector<TileChoice>& choices, Selector& s) {
  std::vector<Selector::Alternative> alternatives;
  for (const TileChoice& choice : choices) {
    alternatives.push_back({choice.when, [&, choice] {
                              const KernelPtr kernel = tiled_product(choice.tiling);
                              if (choice.splits.is(1))
                                return s.graph.apply(kernel, product.dtype(), product.shape(),
                                                     product->operands);
                              return in_splits(product, kernel, choice.tiling.depth, choice.sizes,
                                               choice.splits, choice.most_splits, s);
                            }});
  }
  return s.either(product, std::move(alternatives));
}

bool suits_thin_kernel(Value product) {
  const ProductSizes sizes = sizes_of(*product.node());
  return (is_float(product.dtype()) || has_byte_terms(product)) && sizes.columns.is_constant() &&
         sizes.depth.is_constant() && sizes.columns > kMaxVectorCount;
}

// From a few rows on, the thin kernel's arithmetic takes longer than reading such weights does.
bool suits_direct_tiles(Value product, const Target& target) {
  const ProductSizes sizes = sizes_of(*product.node());
  return target.has_open_fragments() && sizes.rows.typical() > 1 && !sizes.rows.is(2) &&
         sizes.depth.typical() * sizes.columns.typical() >= kFewestStreamedWeights &&
         kind_of_terms(product, target) == TermKind::ArrangedHalves;
}

// Workgroups get narrower until there are enough of them, and then share out the depth too.
Value as_thin(Value product, Selector& s) {
  const ProductSizes sizes = sizes_of(*product.node());
  const int rows = static_cast<int>(std::min<int64_t>(
      sizes.rows.is_constant() ? sizes.rows.hint() : kMaxVectorCount, kMaxVectorCount));
  const bool narrow = bit_width(product.dtype()) == 16 || has_byte_terms(product);
  const int width = narrow && sizes.columns.surely_multiple_of(8) ? 8 : 4;
  const int64_t vectors = sizes.batch.typical() * ceil_div(sizes.columns, width).hint();
  const int64_t steps = ceil_div(sizes.depth, kThinStep).hint();
  const int64_t wanted = s.target.groups_to_fill(2);
  int64_t lanes = 8;
  while (lanes < 64 && 2 * lanes <= steps && vectors * lanes / kThinThreads < wanted) lanes *= 2;
  lanes = s.number("thin.lanes", {8, 16, 32, 64}, lanes);
  int64_t splits = 1;
  while (splits < 8 && 8 * splits * lanes <= steps &&
         vectors * lanes / kThinThreads * splits < wanted)
    splits *= 2;
  splits = s.number("thin.splits", {1, 2, 4, 8}, splits);
  const KernelPtr kernel = thin_product({rows, width, static_cast<int>(lanes)});
  if (splits == 1)
    return s.graph.apply(kernel, product.dtype(), product.shape(), product->operands);
  return in_splits(product, kernel, kThinStep, sizes, splits, splits, s);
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
  if (suits_thin_kernel(node) && sizes.rows.typical() <= kMaxVectorCount)
    offer("thin", sizes.depth * sizes.columns >= kFewestThinWeights);
  const bool thin_for_few = preferred == "thin";
  const bool direct_for_few = thin_for_few && suits_direct_tiles(node, s.target);
  if (bit_width(node.dtype()) < 64) {
    // An open size that is expected to be small, as a batch or a strided length is, need not be.
    const auto may_be_many = [](const Dim& size) {
      return !size.is_constant() || size > kMaxVectorCount;
    };
    offer("tiles", (may_be_many(sizes.rows) || direct_for_few) && may_be_many(sizes.columns) &&
                       may_be_many(sizes.depth));
  }
  if (is_deep(node, s.target)) offer("pieces", preferred == "tiles");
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
  if (form == "pieces") {
    return in_pieces(node, ceil_div(sizes.depth, kPieceDepth), kPieceDepth, DType::F32,
                     as<Product>(*node.node())->terms, s);
  }
  if (form == "reduction") return as_reduction(node);
  if (form == "thin") return as_thin(node, s);
  const int64_t fewest_rows = as<Product>(*node.node())->terms.fewest_rows;
  const bool batch_only = !sizes.rows.is_constant() && sizes.rows.typical() <= kMaxVectorCount &&
                          fewest_rows <= kMaxVectorCount && !direct_for_few;
  const Dim few = batch_only ? at_least(kMaxVectorCount, sizes.rows) : 0;
  const auto unless_few = [&](std::function<Value()> many) {
    return s.either(node,
                    {{few, [&] { return thin_for_few ? as_thin(node, s) : as_reduction(node); }},
                     {1 - few, std::move(many)}});
  };
  if (form == "exact halves") return unless_few([&] { return in_exact_halves(node, s); });
  const std::vector<TileChoice> tiles =
      choose_tiles(sizes, kind_of_terms(node, s.target), fewest_rows, s);
  for (const TileForm open : {TileForm::Direct, TileForm::Thirds}) {
    if (std::ranges::any_of(tiles, [&](const TileChoice& c) { return c.tiling.form == open; }))
      node = arranged(node, open == TileForm::Direct ? DType::F16 : DType::F32);
  }
  return unless_few([&] { return in_tiles(node, tiles, s); });
}

}  // namespace fuselage
