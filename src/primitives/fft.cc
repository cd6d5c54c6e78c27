#include "primitives/fft.h"

#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "graph/math.h"
#include "graph/views.h"
#include "primitives/reduce.h"

namespace fuselage {
namespace {

constexpr int64_t kPreferredRadix = 8;
constexpr int64_t kLargestRadix = 61;
// These keep the integer arithmetic on angles within 32 bits.
constexpr int64_t kMaxLength = int64_t{1} << 25;
constexpr int64_t kMaxChirpLength = int64_t{1} << 22;

// Empty if `n` has a prime factor too large for one stage.
std::vector<int64_t> radices_of(int64_t n) {
  std::vector<int64_t> radices;
  for (int64_t radix = kPreferredRadix; radix > 1; --radix) {
    for (; n % radix == 0; n /= radix) radices.push_back(radix);
  }
  for (int64_t radix = kPreferredRadix; radix <= kLargestRadix; ++radix) {
    for (; n % radix == 0; n /= radix) radices.push_back(radix);
  }
  return n == 1 ? radices : std::vector<int64_t>();
}

// Part `part` of exp(-2 pi i * turn / n), or its conjugate. Whole quarter turns come out exact.
Expr unit_root(const Expr& turn, int64_t n, const Expr& part, bool conjugate) {
  const Expr nearest = (turn * 4 + n / 2) / n;
  const Expr angle = (turn * 4 - nearest * n) * Expr(std::numbers::pi / 2 / static_cast<double>(n));
  const Expr quarter = (nearest + part * (conjugate ? 3 : 1)) % 4;
  const Expr value = select(quarter % 2 < 1, cos(angle), 0.0F - sin(angle));
  return select(quarter < 2, value, 0.0F - value);
}

// What part `from` of a number adds to part `to` of its product with `factor`.
Expr product_weight(const std::function<Expr(const Expr&)>& factor, const Expr& to,
                    const Expr& from) {
  const Expr value = factor((to + from) % 2);
  return select(to < from, -value, value);
}

// Part `to` of `x[row, position] * factors[position]`, or zero where `mask` fails.
Expr times(Value x, Value factors, const Index& i, const Expr& mask = true) {
  const auto factor = [&](const Expr& part) { return factors.at({0, i[1], part}, mask); };
  const auto term = [&](int from) {
    return x.at({i[0], i[1], from}, mask) * product_weight(factor, i[2], from);
  };
  return x.dim(2) == 1 ? term(0) : term(0) + term(1);
}

struct Complex {
  Expr real;
  Expr imaginary;

  Complex operator*(const Complex& other) const {
    return {real * other.real - imaginary * other.imaginary,
            real * other.imaginary + imaginary * other.real};
  }
};

// Part `part` of `z` times the root that `unit_root` gives, for a small `n`. It folds to little
// once `turn` is known.
Expr rotated(const Complex& z, const Expr& turn, int64_t n, const Expr& part, bool conjugate) {
  Expr result = select(part < 1, z.real, z.imaginary);
  const std::array<Expr, 4> quarters = {z.real, z.imaginary, -z.real, -z.imaginary};
  for (int64_t known = 1; known < n; ++known) {
    const int64_t clockwise = conjugate ? n - known : known;
    const double angle =
        -2 * std::numbers::pi * static_cast<double>(clockwise) / static_cast<double>(n);
    const Complex turned = clockwise * 4 % n == 0 ? Complex{quarters[clockwise * 4 / n],
                                                            quarters[(clockwise * 4 / n + 1) % 4]}
                                                  : z * Complex{std::cos(angle), std::sin(angle)};
    result = select(turn < known, result, select(part < 1, turned.real, turned.imaginary));
  }
  return result;
}

// Stockham's form, which needs no reordering. Once the radices so far multiply to `length`, a row
// holds `n / length` transforms of that length, each of one interleaved subsequence.
Value stage_by_butterflies(Value x, Value roots, int64_t radix, int64_t length, bool inverse) {
  const int64_t count = x.dim(1).hint() / length / radix;
  const Shape shape = {x.dim(0), count, radix, length, 2};
  const Operand element(shape, [&](const Index& i) {
    Expr sum;
    for (int64_t r = 0; r < radix; ++r) {
      const auto source = [&](int part) {
        return part < x.dim(2)
                   ? cast(Type::F32, x.at({i[0], (i[1] + r * count) * length + i[3], part}))
                   : Expr(0.0F);
      };
      Complex z{source(0), source(1)};
      const Expr turn = i[3] * (r * count);
      if (r > 0 && length > 1) z = z * Complex{roots.at({turn, 0}), roots.at({turn, 1})};
      const Expr term = rotated(z, i[2] * r % radix, radix, i[4], inverse);
      sum = r == 0 ? term : sum + term;
    }
    return sum;
  });
  return reshape(x.graph().apply(std::make_shared<Butterflies>(), DType::F32, shape, {element}),
                 {x.dim(0), x.dim(1), 2});
}

// The same for a radix that is too large to spell out.
Value stage_by_sums(Value x, Value roots, int64_t radix, int64_t length) {
  const int64_t longer = length * radix;
  const int64_t count = x.dim(1).hint() / longer;
  return reduce(x.graph(), Reducer::Sum, DType::F32, {x.dim(0), x.dim(1), 2}, {radix, x.dim(2)},
                [&](const Index& i, const Index& r) {
                  const Expr source = (i[1] / longer + r[0] * count) * length + i[1] % length;
                  const Expr turn = r[0] * (i[1] % longer) % longer * count;
                  const auto root = [&](const Expr& part) { return roots.at({turn, part}); };
                  return x.at({i[0], source, r[1]}) * product_weight(root, i[2], r[1]);
                });
}

Value in_stages(Value x, const std::vector<int64_t>& radices, bool inverse) {
  const int64_t n = x.dim(1).pin();
  const Value roots = x.graph().map(
      DType::F32, {n, 2}, [&](const Index& i) { return unit_root(i[0], n, i[1], inverse); },
      Placement::Stored);
  x = reshape(x, {x.dim(0), n, x.dim(2).pin()});
  int64_t length = 1;
  for (const int64_t radix : radices) {
    x = radix <= kPreferredRadix ? stage_by_butterflies(x, roots, radix, length, inverse)
                                 : stage_by_sums(x, roots, radix, length);
    length *= radix;
  }
  return x;
}

// A byte of one factor at a time, so that nothing overflows.
Expr square_modulo(const Expr& index, int64_t modulus) {
  const Expr x = cast(Type::U32, index);
  Expr result = zero(Type::U32);
  for (const int shift : {16, 8, 0}) result = (result * 256 + x * ((x >> shift) & 255)) % modulus;
  return cast(Type::Index, result);
}

// Bluestein's algorithm: a convolution with a chirp, done by transforms of a power of two.
Value by_chirp(Value x, bool inverse) {
  Graph& graph = x.graph();
  const int64_t n = x.dim(1).pin();
  require(n <= kMaxChirpLength, "a length with a large prime factor is limited to {}",
          kMaxChirpLength);
  const auto size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * n - 1)));
  const auto stored = [&](const Dim& rows, int64_t length, const Body& body) {
    return graph.map(DType::F32, {rows, length, 2}, body, Placement::Stored);
  };
  const Value chirp = stored(1, n, [&](const Index& i) {
    return unit_root(square_modulo(i[1], 2 * n), 2 * n, i[2], inverse);
  });
  const Value filter = stored(1, size, [&](const Index& i) {
    const Expr distance = min(i[1], size - i[1]);
    return chirp.at({0, distance, i[2]}, distance < n) * (1 - i[2] * 2) / size;
  });
  const Value spectrum = fft(
      stored(x.dim(0), size, [&](const Index& i) { return times(x, chirp, i, i[1] < n); }), false);
  const Value response = fft(filter, false);
  const Value convolved = fft(
      stored(x.dim(0), size, [&](const Index& i) { return times(spectrum, response, i); }), true);
  return graph.map(DType::F32, {x.dim(0), n, 2},
                   [&](const Index& i) { return times(convolved, chirp, i); });
}

}  // namespace

Value fft(Value x, bool inverse) {
  const int64_t n = x.dim(1).pin();
  require(n > 0 && n <= kMaxLength, "the length {} is not between 1 and {}", n, kMaxLength);
  const std::vector<int64_t> radices = n == 1 ? std::vector<int64_t>{1} : radices_of(n);
  return radices.empty() ? by_chirp(x, inverse) : in_stages(x, radices, inverse);
}

}  // namespace fuselage
