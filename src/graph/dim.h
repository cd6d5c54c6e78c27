// Sizes that know both today's value and how they follow from the inputs.
#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/hash.h"
#include "graph/size_function.h"

namespace fuselage {

struct Polynomial;

// Arithmetic builds an expression. A comparison answers for today's values and records a guard, so
// that the plan is reused only where the answer is the same. Overflow is an error.
class Dim {
 public:
  Dim() = default;
  template <std::integral T>
  Dim(T value) : value_(static_cast<int64_t>(value)) {}  // NOLINT(google-explicit-constructor)
  explicit Dim(Polynomial polynomial);

  bool is_constant() const { return !polynomial_; }
  // Whether it is `value` for every input. Records nothing.
  bool is(int64_t value) const { return is_constant() && value_ == value; }
  // Today's value, unguarded: only for messages, and for constants.
  int64_t hint() const { return value_; }
  // Today's value, guarded: any other value needs a new plan.
  int64_t pin() const;
  // For tuning: a constant's value, or else what it is for ordinary inputs, and at least 1. It owes
  // nothing to today's inputs, so that a plan does not depend on which of them came first.
  int64_t typical() const;

  bool surely_non_negative() const;
  bool surely_multiple_of(const Dim& divisor) const;
  int64_t common_factor() const;  // the greatest number that it is visibly a multiple of
  int nesting() const;  // of its functions: 0 for a constant, and 1 for a polynomial in symbols
  std::set<int> symbols() const;
  struct Linear;
  std::optional<Linear> as_linear() const;
  struct Split;
  // The terms that `divisor` divides, divided, and the others. Records nothing.
  Split split(const Dim& divisor) const;

  Hash hash() const;
  std::string text() const;
  const Polynomial* polynomial() const { return polynomial_.get(); }

 private:
  int64_t value_ = 0;
  std::shared_ptr<const Polynomial> polynomial_;
};

struct Dim::Linear {
  int64_t constant = 0;
  std::map<int, int64_t> factors;  // by symbol
};

struct Dim::Split {
  Dim quotient;
  Dim rest;
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
Dim operator/(const Dim& a, const Dim& b);  // rounds down
Dim operator%(const Dim& a, const Dim& b);  // has the sign of `b`
Dim ceil_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);

// These record no guard: they are worked out in each run, but are opaque to simplification.
Dim apply(SizeFunction function, const Dim& a, const Dim& b = 0);
inline Dim least(const Dim& a, const Dim& b) { return apply(SizeFunction::Least, a, b); }
inline Dim greatest(const Dim& a, const Dim& b) { return apply(SizeFunction::Greatest, a, b); }
inline Dim at_least(const Dim& a, const Dim& b) { return apply(SizeFunction::AtLeast, a, b); }
inline Dim power_below(const Dim& a) { return apply(SizeFunction::PowerBelow, a); }
bool operator==(const Dim& a, const Dim& b);
bool operator<=(const Dim& a, const Dim& b);
inline bool operator<(const Dim& a, const Dim& b) { return !(b <= a); }
inline bool operator>(const Dim& a, const Dim& b) { return !(a <= b); }
inline bool operator>=(const Dim& a, const Dim& b) { return b <= a; }

using Shape = std::vector<Dim>;
Dim product(std::span<const Dim> dims);
std::string text_of(std::span<const Dim> shape);  // today's values, for messages
std::string formula_of(std::span<const Dim> shape);

struct Guard {
  enum class Relation { Zero, NonZero, NonNegative };
  Dim dim;
  Relation relation;
};

struct SymbolRange {
  int64_t lowest;
  int64_t highest;
};

// The symbols and guards of one trace. It must outlive its Dims.
class ShapeEnv {
 public:
  // The next symbol, guarded to lie from `lowest` up to 2^31.
  Dim symbol(int64_t value, int64_t lowest, int64_t typical = 1);
  // The next symbol, guarded to keep its value.
  Dim pinned_symbol(int64_t value);
  void record(const Dim& dim, Guard::Relation relation);
  // For work that was abandoned: drops all but the first `count` guards.
  void keep_guards(size_t count);

  const std::vector<int64_t>& values() const { return values_; }
  const std::vector<SymbolRange>& ranges() const { return ranges_; }
  const std::vector<Guard>& guards() const { return guards_; }

 private:
  std::vector<int64_t> values_;
  std::vector<SymbolRange> ranges_;
  std::vector<Guard> guards_;
  HashSet recorded_;
  std::mutex recording_;  // shaders are generated in parallel
};

}  // namespace fuselage
