#include "graph/dim.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "graph/polynomial.h"

namespace fuselage {

namespace {

// Past these a size is pinned: its formula would cost more than it is likely to save.
constexpr size_t kMaxTerms = 400;
constexpr int kMaxNesting = 1000;
// Formulas share their parts, so spelled out in full they may double in length with each layer.
constexpr int kMaxSpelledDepth = 6;
constexpr int64_t kLargestPad = 7;
constexpr int64_t kHuge = int64_t{1} << 62;
constexpr int64_t kMaxSymbol = INT32_MAX;

bool atom_before(const AtomPtr& a, const AtomPtr& b) { return a->hash < b->hash; }

bool term_before(const Term& a, const Term& b) {
  return std::ranges::lexicographical_compare(a.atoms, b.atoms, atom_before);
}

Polynomial expand(const Dim& dim) {
  return dim.is_constant() ? Polynomial{.constant = dim.hint()} : *dim.polynomial();
}

ShapeEnv* env_of(const Dim& a, const Dim& b) { return (a.is_constant() ? b : a).polynomial()->env; }

// a + b * factor, where they are not both constants.
Dim add_scaled(const Dim& a, const Dim& b, int64_t factor) {
  Polynomial sum{env_of(a, b)};
  const auto count = [](const Dim& dim) {
    return dim.is_constant() ? 0 : dim.polynomial()->terms.size();
  };
  sum.terms.reserve(count(a) + count(b));
  const auto add = [&](const Dim& dim, int64_t times) {
    const Polynomial* part = dim.polynomial();
    sum.constant =
        checked_add(sum.constant, checked_multiply(part ? part->constant : dim.hint(), times));
    if (part == nullptr) return;
    for (const Term& term : part->terms)
      sum.terms.push_back({checked_multiply(term.coefficient, times), term.atoms});
  };
  add(a, 1);
  add(b, factor);
  return Dim(std::move(sum));
}

template <typename AtomValue>
int64_t sum_terms(const Polynomial& polynomial, AtomValue value_of) {
  int64_t sum = polynomial.constant;
  for (const Term& term : polynomial.terms) {
    int64_t value = term.coefficient;
    for (const AtomPtr& atom : term.atoms) value = checked_multiply(value, value_of(*atom));
    sum = checked_add(sum, value);
  }
  return sum;
}

std::optional<int64_t> lowest_value(const Dim& dim) {
  if (dim.is_constant()) return dim.hint();
  for (const Term& term : dim.polynomial()->terms) {
    const auto negative = [](const AtomPtr& atom) { return atom->lowest < 0; };
    if (term.coefficient < 0 || std::ranges::any_of(term.atoms, negative)) return {};
  }
  return sum_terms(*dim.polynomial(), [](const Atom& atom) { return atom.lowest; });
}

Dim from_atom(ShapeEnv* env, Atom atom) {
  return Dim(Polynomial{env, {Term{1, {std::make_shared<Atom>(std::move(atom))}}}});
}

int64_t lowest_result(SizeFunction function, const Dim& a, const Dim& b) {
  const int64_t left = lowest_value(a).value_or(-1);
  const int64_t right = lowest_value(b).value_or(-1);
  if (function == SizeFunction::Quotient && left >= 0) return b.is_constant() ? left / b.hint() : 0;
  if (function == SizeFunction::Least) return std::min(left, right);
  if (function == SizeFunction::Greatest) return std::max(left, right);
  if (function == SizeFunction::AtLeast) return 0;
  return function == SizeFunction::PowerBelow ? 1 : -1;
}

// Typical values need not fit together as real ones do, so they may overflow or divide by zero.
template <typename Compute>
int64_t typical_or_one(const Compute& compute) {
  try {
    return compute();
  } catch (const Error&) {
    return 1;
  }
}

// The first term by degree and then by atoms, an order that multiplication keeps.
Dim leading_term(const Polynomial& polynomial) {
  const auto degree = [](const Term& term) { return term.atoms.size(); };
  return Dim(Polynomial{polynomial.env, {std::ranges::max(polynomial.terms, {}, degree)}});
}

// Long division, if that leaves nothing.
std::optional<Dim> exact_quotient(Dim rest, const Dim& divisor) {
  if (divisor.hint() != 0 && divisor.hint() != -1 && rest.hint() % divisor.hint() != 0) return {};
  const Dim lead = leading_term(*divisor.polynomial());
  Dim quotient = 0;
  try {
    for (size_t steps = 0; !rest.is_constant(); ++steps) {
      const Dim::Split step = leading_term(*rest.polynomial()).split(lead);
      if (!step.rest.is(0) || steps > kMaxTerms) return {};
      quotient = quotient + step.quotient;
      rest = rest - step.quotient * divisor;
    }
  } catch (const Error&) {
    return {};  // The terms of a division that does not come out may overflow.
  }
  return rest.is(0) ? std::optional(quotient) : std::nullopt;
}

void collect_symbols(const Dim& dim, HashSet& seen, std::set<int>& found) {
  if (dim.is_constant() || !seen.insert(dim.hash()).second) return;
  for (const Term& term : dim.polynomial()->terms) {
    for (const AtomPtr& atom : term.atoms) {
      if (atom->symbol >= 0) found.insert(atom->symbol);
      collect_symbols(atom->a, seen, found);
      collect_symbols(atom->b, seen, found);
    }
  }
}

std::string text_of(const Atom& atom) {
  if (atom.symbol >= 0) return fmt::format("s{}", atom.symbol);
  if (atom.depth > kMaxSpelledDepth)
    return fmt::format("{}#{:x}-{:x}", name_of(atom.function), atom.hash.high, atom.hash.low);
  return fmt::format("{}({}, {})", name_of(atom.function), atom.a.text(), atom.b.text());
}

// Slice limits such as INT64_MAX compare the same way with any size.
bool is_huge(const Dim& dim) {
  return dim.is_constant() && (dim.hint() > kHuge || dim.hint() < -kHuge);
}

bool needs_no_guard(const Dim& a, const Dim& b) {
  return (a.is_constant() && b.is_constant()) || is_huge(a) || is_huge(b);
}

}  // namespace

Dim::Dim(Polynomial polynomial) {
  std::ranges::sort(polynomial.terms, term_before);
  Term* first_alike = nullptr;
  for (Term& term : polynomial.terms) {
    if (!term.atoms.empty() && (first_alike == nullptr || term_before(*first_alike, term))) {
      first_alike = &term;
      continue;
    }
    int64_t& sum = term.atoms.empty() ? polynomial.constant : first_alike->coefficient;
    sum = checked_add(sum, std::exchange(term.coefficient, 0));
  }
  std::erase_if(polynomial.terms, [](const Term& term) { return term.coefficient == 0; });
  value_ = sum_terms(polynomial, [](const Atom& atom) { return atom.value; });
  if (polynomial.terms.empty()) return;

  polynomial.hash = Hash().add(polynomial.constant);
  polynomial.depth = 0;
  polynomial.typical = typical_or_one(
      [&] { return sum_terms(polynomial, [](const Atom& atom) { return atom.typical; }); });
  for (const Term& term : polynomial.terms) {
    polynomial.hash.add(term.coefficient).add(term.atoms.size());
    for (const AtomPtr& atom : term.atoms) {
      polynomial.hash.add(atom->hash);
      polynomial.depth = std::max(polynomial.depth, atom->depth);
    }
  }
  polynomial_ = std::make_shared<Polynomial>(std::move(polynomial));
}

int64_t Dim::pin() const {
  if (polynomial_) polynomial_->env->record(*this - value_, Guard::Relation::Zero);
  return value_;
}

int64_t Dim::typical() const {
  return is_constant() ? value_ : std::clamp<int64_t>(polynomial_->typical, 1, int64_t{1} << 40);
}

int64_t Dim::common_factor() const {
  if (is_constant()) return value_;
  int64_t factor = polynomial_->constant;
  for (const Term& term : polynomial_->terms) factor = std::gcd(factor, term.coefficient);
  return factor;
}

int Dim::nesting() const { return is_constant() ? 0 : polynomial_->depth; }

std::set<int> Dim::symbols() const {
  std::set<int> found;
  HashSet seen;
  collect_symbols(*this, seen, found);
  return found;
}

std::optional<Dim::Linear> Dim::as_linear() const {
  const Polynomial whole = expand(*this);
  Linear linear{whole.constant};
  for (const Term& term : whole.terms) {
    if (term.atoms.size() > 1 || term.atoms[0]->symbol < 0) return {};
    linear.factors[term.atoms[0]->symbol] = term.coefficient;
  }
  return linear;
}

bool Dim::surely_non_negative() const {
  return value_ >= 0 && lowest_value(*this).value_or(-1) >= 0;
}

bool Dim::surely_multiple_of(const Dim& divisor) const { return split(divisor).rest.is(0); }

Dim::Split Dim::split(const Dim& divisor) const {
  if (divisor.is(1)) return {*this, 0};
  if (divisor.is_constant() && divisor.value_ <= 0) return {0, *this};
  if (is_constant() && divisor.is_constant()) {
    const int64_t rest = value_ % divisor.value_;
    return {floor_divide(value_, divisor.value_), rest < 0 ? rest + divisor.value_ : rest};
  }
  if (is_constant()) return {0, *this};

  Term unit{divisor.value_, {}};
  if (const Polynomial* other = divisor.polynomial()) {
    unit = other->terms.back();
    if (other->terms.size() > 1 || other->constant != 0) {
      // A sum divides only its multiples.
      const std::optional<Dim> exact = exact_quotient(*this, divisor);
      return exact ? Split{*exact, 0} : Split{0, *this};
    }
  }
  Polynomial quotient{polynomial_->env};
  Polynomial rest{polynomial_->env, {}, polynomial_->constant};
  if (divisor.is_constant()) {
    const Split constant = Dim(polynomial_->constant).split(divisor);
    quotient.constant = constant.quotient.value_;
    rest.constant = constant.rest.value_;
  }
  for (const Term& term : polynomial_->terms) {
    if (term.coefficient % unit.coefficient == 0 &&
        std::ranges::includes(term.atoms, unit.atoms, atom_before)) {
      Term& reduced = quotient.terms.emplace_back(Term{term.coefficient / unit.coefficient, {}});
      std::ranges::set_difference(term.atoms, unit.atoms, std::back_inserter(reduced.atoms),
                                  atom_before);
    } else {
      rest.terms.push_back(term);
    }
  }
  return {Dim(std::move(quotient)), Dim(std::move(rest))};
}

Hash Dim::hash() const { return polynomial_ ? polynomial_->hash : Hash().add(value_); }

std::string Dim::text() const {
  if (is_constant()) return std::to_string(value_);
  std::vector<std::string> terms;
  for (const Term& term : polynomial_->terms) {
    std::vector<std::string> factors;
    if (term.coefficient != 1) factors.push_back(std::to_string(term.coefficient));
    for (const AtomPtr& atom : term.atoms) factors.push_back(text_of(*atom));
    terms.push_back(fmt::format("{}", fmt::join(factors, "*")));
  }
  if (polynomial_->constant != 0) terms.push_back(std::to_string(polynomial_->constant));
  return fmt::format("{}", fmt::join(terms, "+"));
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_add(a.hint(), b.hint());
  if (a.is(0) || b.is(0)) return a.is(0) ? b : a;
  return add_scaled(a, b, 1);
}

Dim operator-(const Dim& a) {
  return a.is_constant() && a.hint() != std::numeric_limits<int64_t>::min() ? Dim(-a.hint())
                                                                            : a * -1;
}

Dim operator-(const Dim& a, const Dim& b) {
  if (!b.is_constant() && a.hash() == b.hash()) return 0;
  return b.is_constant() ? a + -b : add_scaled(a, b, -1);
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.hint(), b.hint());
  if (a.is(1) || b.is(1)) return a.is(1) ? b : a;
  if (a.is(0) || b.is(0)) return 0;
  if (a.is_constant()) return add_scaled(0, b, a.hint());
  if (b.is_constant()) return add_scaled(0, a, b.hint());
  Polynomial left = expand(a);
  Polynomial right = expand(b);
  if (left.terms.size() * right.terms.size() > kMaxTerms) return checked_multiply(a.pin(), b.pin());
  left.terms.push_back({left.constant, {}});
  right.terms.push_back({right.constant, {}});
  Polynomial result{env_of(a, b)};
  for (const Term& x : left.terms) {
    for (const Term& y : right.terms) {
      Term term{checked_multiply(x.coefficient, y.coefficient), {}};
      if (term.coefficient == 0) continue;
      std::ranges::merge(x.atoms, y.atoms, std::back_inserter(term.atoms), atom_before);
      result.terms.push_back(std::move(term));
    }
  }
  return Dim(std::move(result));
}

Dim operator/(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return floor_divide(a.hint(), b.hint());
  if (b <= 0) {
    require(b != 0, "a size is divided by zero");
    return -a / -b;
  }
  const auto [quotient, rest] = a.split(b);
  if (rest.is(0) || (rest.surely_non_negative() && (b - rest - 1).surely_non_negative()))
    return quotient;
  if ((-rest - 1).surely_non_negative() && (rest + b).surely_non_negative()) return quotient - 1;
  return quotient + apply(SizeFunction::Quotient, rest, b);
}

Dim apply(SizeFunction function, const Dim& a, const Dim& b) {
  const int64_t value = apply(function, a.hint(), b.hint());
  if (a.is_constant() && b.is_constant()) return value;
  if (function == SizeFunction::Least || function == SizeFunction::Greatest) {
    if ((a - b).surely_non_negative() || (b - a).surely_non_negative())
      return (a - b).surely_non_negative() == (function == SizeFunction::Greatest) ? a : b;
  }
  if (function == SizeFunction::AtLeast &&
      ((a - b).surely_non_negative() || (b - a - 1).surely_non_negative()))
    return value;

  const Polynomial left = expand(a);
  const Polynomial right = expand(b);
  const int depth = std::max(left.depth, right.depth) + 1;
  if (depth > kMaxNesting) return apply(function, a.pin(), b.pin());
  Atom atom{.function = function,
            .a = a,
            .b = b,
            .value = value,
            .typical = typical_or_one([&] {
              return apply(function, a.is_constant() ? a.hint() : left.typical,
                           b.is_constant() ? b.hint() : right.typical);
            }),
            .lowest = lowest_result(function, a, b),
            .depth = depth};
  atom.hash.add(static_cast<uint64_t>(function)).add(a.hash()).add(b.hash());
  // A count that comes from floats is taken to stay positive, as a symbol is. One that is usually
  // small is more likely a pad, which may be zero.
  if (function == SizeFunction::ToInteger || function == SizeFunction::CeilQuotient) {
    const int lowest = function == SizeFunction::ToInteger && atom.typical <= kLargestPad ? 0 : 1;
    if (from_atom(env_of(a, b), atom) >= lowest) atom.lowest = lowest;
  }
  return from_atom(env_of(a, b), std::move(atom));
}

Dim operator%(const Dim& a, const Dim& b) { return a - a / b * b; }
Dim ceil_div(const Dim& a, const Dim& b) { return (a + b - 1) / b; }
Dim min(const Dim& a, const Dim& b) { return a <= b ? a : b; }
Dim max(const Dim& a, const Dim& b) { return b <= a ? a : b; }

bool operator==(const Dim& a, const Dim& b) {
  const bool equal = a.hint() == b.hint();
  if (!needs_no_guard(a, b) && a.hash() != b.hash()) {
    env_of(a, b)->record(a - b, equal ? Guard::Relation::Zero : Guard::Relation::NonZero);
  }
  return equal;
}

bool operator<=(const Dim& a, const Dim& b) {
  const bool holds = a.hint() <= b.hint();
  if (!needs_no_guard(a, b)) {
    env_of(a, b)->record(holds ? b - a : a - b - 1, Guard::Relation::NonNegative);
  }
  return holds;
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

std::string text_of(std::span<const Dim> shape) {
  std::vector<int64_t> values;
  for (const Dim& dim : shape) values.push_back(dim.hint());
  return fmt::format("[{}]", fmt::join(values, ","));
}

std::string formula_of(std::span<const Dim> shape) {
  std::vector<std::string> dims;
  for (const Dim& dim : shape) dims.push_back(dim.text());
  return fmt::format("[{}]", fmt::join(dims, ", "));
}

Dim ShapeEnv::symbol(int64_t value, int64_t lowest, int64_t typical) {
  if (value < lowest || value > kMaxSymbol) return pinned_symbol(value);
  Atom atom{.symbol = static_cast<int>(values_.size()),
            .value = value,
            .typical = typical,
            .lowest = lowest};
  atom.hash.add("symbol").add(atom.symbol);
  values_.push_back(value);
  ranges_.push_back({lowest, kMaxSymbol});
  return from_atom(this, std::move(atom));
}

Dim ShapeEnv::pinned_symbol(int64_t value) {
  values_.push_back(value);
  ranges_.push_back({value, value});
  return value;
}

void ShapeEnv::record(const Dim& dim, Guard::Relation relation) {
  if (dim.is_constant()) return;
  if (relation == Guard::Relation::NonNegative && dim.surely_non_negative()) return;
  if (relation == Guard::Relation::NonZero && (dim - 1).surely_non_negative()) return;
  const std::lock_guard lock(recording_);
  if (recorded_.insert(dim.hash().add(static_cast<uint64_t>(relation))).second) {
    guards_.push_back({dim, relation});
  }
}

void ShapeEnv::keep_guards(size_t count) {
  for (; guards_.size() > count; guards_.pop_back())
    recorded_.erase(guards_.back().dim.hash().add(static_cast<uint64_t>(guards_.back().relation)));
}

}  // namespace fuselage
