#include <gtest/gtest.h>

#include <random>

#include "graph/expr.h"

namespace fuselage {
namespace {

// The same seed gives the same calculation. On numbers it involves no simplification.
std::vector<Expr> index_arithmetic(unsigned seed, std::vector<Expr> values, const Shape& extents) {
  std::mt19937 random(seed);
  for (int count = 0; count < 10; ++count) {
    const Expr a = values[random() % values.size()];
    const Expr b = values[random() % values.size()];
    const Dim size = random() % 2 == 0 ? Dim(1 + random() % 8) : extents[random() % extents.size()];
    const std::function<Expr()> operations[] = {[&] { return a * size + b; },
                                                [&] { return a - size; },
                                                [&] { return a - b; },
                                                [&] { return a / size; },
                                                [&] { return a % size; },
                                                [&] { return a / size * size + a % size; },
                                                [&] { return min(a, b); },
                                                [&] { return max(a, size); },
                                                [&] { return select(in_range(a, size), a, b); }};
    values.push_back(operations[random() % std::size(operations)]());
  }
  return values;
}

TEST(IndexAlgebra, SimplifyingKeepsEveryValueAndBound) {
  std::mt19937 random(1);
  for (unsigned seed = 0; seed < 200; ++seed) {
    ShapeEnv env;
    const Shape extents = {env.symbol(2 + random() % 6, 1), 4 * (1 + random() % 3),
                           2 + random() % 7};
    const Shape numbers = {extents[0].hint(), extents[1], extents[2]};
    const std::vector<Expr> simplified = index_arithmetic(seed, coordinates(extents), extents);
    for (int trial = 0; trial < 4; ++trial) {
      Index point;
      for (const Dim& extent : numbers) point.emplace_back(random() % extent.hint());
      const std::vector<Expr> plain = index_arithmetic(seed, point, numbers);
      for (size_t i = 0; i < plain.size(); ++i) {
        const int64_t wanted = plain[i].as_integer().value();
        const Expr pinned = rewrite(substitute(simplified[i], point), [](const Expr& part) {
          return part.as_dim() ? Expr(part.as_dim()->hint()) : part;
        });
        ASSERT_EQ(pinned.as_integer(), wanted) << "seed " << seed << ", value " << i;
        ASSERT_LE(simplified[i]->lowest.value_or(wanted).hint(), wanted) << seed;
        ASSERT_GE(simplified[i]->highest.value_or(wanted).hint(), wanted) << seed;
      }
    }
  }
}

TEST(IndexAlgebra, AReshapeAndItsInverseCancel) {
  ShapeEnv env;
  const Shape shape = {env.symbol(3, 1), 12, env.symbol(5, 1), 64};
  const Expr position = Expr::var(0, product(shape));
  EXPECT_TRUE(flatten(unflatten(position, shape), shape).same_as(position));
  const Index at = coordinates(shape);
  EXPECT_TRUE(std::ranges::equal(unflatten(flatten(at, shape), shape), at, &Expr::same_as));
}

TEST(IndexAlgebra, TheLanesOfAnAlignedVectorShareItsAddressAndMask) {
  const Expr vector = Expr::var(0, 100);
  for (int lane = 0; lane < 4; ++lane) {
    EXPECT_TRUE(((vector * 4 + lane) / 4).same_as(vector));
    EXPECT_TRUE((vector * 4 + lane < 40).same_as(vector < 10));
  }
}

}  // namespace
}  // namespace fuselage
