#include "onnx/ops/elementary.h"

#include <numbers>

#include "graph/math.h"

namespace fuselage::onnx {
namespace {

using std::numbers::ln2;
using std::numbers::pi;
using std::numbers::sqrt2;

constexpr float kSeriesRadius = 0.25F;
constexpr float kHuge = 1e8F;  // above it, x * x + 1 is x * x
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// Coefficients run from the highest power down.
Expr polynomial(const Expr& x, std::initializer_list<double> coefficients) {
  Expr sum;
  for (const double coefficient : coefficients) {
    sum = sum.defined() ? sum * x + coefficient : Expr(coefficient);
  }
  return sum;
}

Expr with_sign_of(const Expr& x, const Expr& magnitude) {
  return select(x < 0, -magnitude, magnitude);
}

Expr half_exp(const Expr& x) { return exp(abs(x) - ln2); }

}  // namespace

Expr expm1(const Expr& x) {
  const Expr series = x * polynomial(x, {1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1});
  return select(abs(x) < kSeriesRadius, series, exp(x) - 1.0F);
}

Expr log1p(const Expr& x) {
  const Expr s = x / (x + 2.0F);
  const Expr series = s * polynomial(s * s, {2.0 / 7, 2.0 / 5, 2.0 / 3, 2});
  return select(abs(x) < kSeriesRadius, series, log(x + 1.0F));
}

Expr atan(const Expr& x) {
  // Turning by an eighth or a quarter of the circle leaves |t| below tan(pi / 8).
  const Expr a = abs(x);
  const Expr quarter = a > sqrt2 + 1;
  const Expr eighth = a > sqrt2 - 1;
  const Expr t = select(quarter, -1.0F / a, select(eighth, (a - 1.0F) / (a + 1.0F), a));
  const Expr series = t * polynomial(t * t, {-1.0 / 15, 1.0 / 13, -1.0 / 11, 1.0 / 9, -1.0 / 7,
                                             1.0 / 5, -1.0 / 3, 1});
  return with_sign_of(x, series + select(quarter, pi / 2, select(eighth, pi / 4, 0.0)));
}

Expr asin(const Expr& x) { return 2.0F * atan(x / (1.0F + sqrt((1.0F - x) * (1.0F + x)))); }

Expr acos(const Expr& x) {
  const Expr angle = 2.0F * atan(sqrt((1.0F - abs(x)) / (1.0F + abs(x))));
  return select(x < 0, pi - angle, angle);
}

Expr sinh(const Expr& x) {
  const Expr series = x * polynomial(x * x, {1.0 / 120, 1.0 / 6, 1});
  return select(abs(x) < kSeriesRadius, series, with_sign_of(x, half_exp(x) - 0.25F / half_exp(x)));
}

Expr cosh(const Expr& x) { return half_exp(x) + 0.25F / half_exp(x); }

Expr asinh(const Expr& x) {
  const Expr a = abs(x);
  const Expr near = log1p(a + a * a / (1.0F + sqrt(a * a + 1.0F)));
  return with_sign_of(x, select(a > kHuge, log(a) + ln2, near));
}

Expr acosh(const Expr& x) {
  const Expr t = x - 1.0F;
  const Expr near = log1p(t + sqrt(t * (x + 1.0F)));
  return select(x < 1, kNan, select(x > kHuge, log(x) + ln2, near));
}

Expr atanh(const Expr& x) {
  const Expr a = abs(x);
  return with_sign_of(x, 0.5F * log1p(2.0F * a / (1.0F - a)));
}

}  // namespace fuselage::onnx
