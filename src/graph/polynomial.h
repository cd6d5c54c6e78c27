// The inside of a Dim. Used only in this folder.
#pragma once

#include <cmath>
#include <limits>

#include "base/error.h"
#include "graph/dim.h"

namespace fuselage {

// A symbol, or a function of two sizes that did not simplify.
struct Atom {
  int symbol = -1;
  SizeFunction function{};
  Dim a;
  Dim b;
  int64_t value = 0;
  int64_t typical = 0;
  int64_t lowest = -1;  // negative where it may be negative
  int depth = 1;        // of the functions in its formula
  Hash hash;
};
using AtomPtr = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient = 0;
  std::vector<AtomPtr> atoms;  // sorted by hash
};

struct Polynomial {
  ShapeEnv* env = nullptr;
  std::vector<Term> terms;
  int64_t constant = 0;
  int64_t typical = 0;
  int depth = 0;
  Hash hash;
};

inline int64_t checked_add(int64_t a, int64_t b) {
  using Limits = std::numeric_limits<int64_t>;
  require(b > 0 ? a <= Limits::max() - b : a >= Limits::min() - b, "a size overflows 64 bits");
  return a + b;
}

inline int64_t checked_multiply(int64_t a, int64_t b) {
  const double estimate = std::abs(static_cast<double>(a) * static_cast<double>(b));
  require(a == 1 || b == 1 || estimate < 9.2e18, "a size overflows 64 bits");
  return a * b;
}

inline int64_t floor_divide(int64_t a, int64_t b) {
  require(b != 0, "a size is divided by zero");
  if (b == -1) return checked_multiply(a, -1);
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

}  // namespace fuselage
