#include <gtest/gtest.h>

#include <random>

#include "base/error.h"
#include "graph/size_table.h"

namespace fuselage {
namespace {

constexpr int kSymbols = 3;

// The same seed gives the same calculation, on symbols or on plain numbers, branches included.
std::vector<Dim> calculate(unsigned seed, std::vector<Dim> values) {
  std::mt19937 random(seed);
  for (int count = 0; count < 8; ++count) {
    const Dim a = values[random() % values.size()];
    const Dim small = 1 + random() % 8;
    const Dim b = random() % 2 == 0 ? small : values[random() % values.size()];
    const Dim positive = random() % 2 == 0 ? small : values[random() % kSymbols];
    const std::function<Dim()> operations[] = {
        [&] { return a + b; },        [&] { return a - b; },
        [&] { return a * positive; }, [&] { return a / positive; },
        [&] { return a % positive; }, [&] { return ceil_div(a, positive); },
        [&] { return min(a, b); },    [&] { return a == b ? a + 1 : b; }};
    values.push_back(operations[random() % std::size(operations)]());
  }
  return values;
}

TEST(Sizes, WhereTheGuardsHoldEverySizeIsThatOfPlainArithmetic) {
  std::mt19937 random(1);
  const auto draw = [&] {
    std::vector<int64_t> numbers(kSymbols);
    for (int64_t& number : numbers) number = 1 + random() % 40;
    return numbers;
  };
  int reused = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    ShapeEnv env;
    std::vector<Dim> symbols;
    for (const int64_t value : draw()) symbols.push_back(env.symbol(value, 1));
    const std::vector<Dim> dims = calculate(seed, symbols);
    SizeTableBuilder builder(env);
    const std::vector<Size> sizes = builder.add(dims);
    const SizeTable table = builder.finish();

    std::vector<int64_t> values;
    ASSERT_TRUE(table.evaluate(env.values(), values)) << seed;
    for (int trial = 0; trial < 10; ++trial) {
      const std::vector<int64_t> numbers = draw();
      if (!table.evaluate(numbers, values)) continue;
      ++reused;
      const std::vector<Dim> plain = calculate(seed, {numbers.begin(), numbers.end()});
      for (size_t i = 0; i < dims.size(); ++i) {
        ASSERT_EQ(values[sizes[i]], plain[i].hint()) << seed << ": " << dims[i].text();
        if (dims[i].surely_non_negative()) {
          ASSERT_GE(plain[i].hint(), 0) << dims[i].text();
        }
        if (dims[i].surely_multiple_of(2)) {
          ASSERT_EQ(plain[i].hint() % 2, 0) << dims[i].text();
        }
      }
    }
  }
  EXPECT_GT(reused, 1000);
}

TEST(Sizes, ASumDividesItsMultiplesExactly) {
  ShapeEnv env;
  const Dim batch = env.symbol(3, 1);
  const Dim length = env.symbol(40, 1) / 5 - 1;
  EXPECT_EQ((length * length * batch / length).hash(), (length * batch).hash());
  EXPECT_TRUE((length * batch * 32 / (length * batch * 16)).is(2));
  EXPECT_FALSE((length * length + 7).surely_multiple_of(length));
}

TEST(Sizes, DivisionRoundsDownAndOverflowIsAnError) {
  EXPECT_EQ((Dim(-7) / 2).hint(), -4);
  EXPECT_EQ((Dim(-7) % 2).hint(), 1);
  EXPECT_THROW(Dim(INT64_MAX) + 1, Error);

  ShapeEnv env;
  const Dim n = env.symbol(2, 1);
  SizeTableBuilder builder(env);
  builder.add(n * n * n);
  std::vector<int64_t> values;
  EXPECT_FALSE(builder.finish().evaluate(std::vector<int64_t>{INT32_MAX}, values));
}

}  // namespace
}  // namespace fuselage
