#include "graph/index_algebra.h"

#include <algorithm>
#include <numeric>

namespace fuselage::algebra {
namespace {

struct Term {
  Expr atom;
  Dim factor;
};

struct Sum {
  std::vector<Term> terms;
  Dim constant;

  Sum() = default;
  explicit Sum(const Expr& x) { add(x, 1); }

  std::vector<Term>::iterator find(const Expr& atom) {
    return std::ranges::find_if(terms, [&](const Term& term) { return term.atom.same_as(atom); });
  }

  void add(const Expr& x, const Dim& factor) {
    if (x->op == Op::Affine) {
      for (size_t i = 0; i < x->args.size(); ++i) add(x->args[i], x->dims[i] * factor);
      constant = constant + x->dims.back() * factor;
    } else if (const auto found = find(x); found == terms.end()) {
      if (!factor.is(0)) terms.push_back({x, factor});
    } else if (found->factor = found->factor + factor; found->factor.is(0)) {
      terms.erase(found);
    }
  }

  // Whether every term of `x * factor` is here.
  bool holds(const Expr& x, const Dim& factor) {
    const Sum wanted(x);
    return !wanted.terms.empty() && std::ranges::all_of(wanted.terms, [&](const Term& term) {
      const auto found = find(term.atom);
      return found != terms.end() && found->factor.hash() == (term.factor * factor).hash();
    });
  }
};

// Bounds only feed simplification, so those too large to be safe to work with are dropped.
std::optional<Dim> scaled_sum(const std::optional<Dim>& sum, const std::optional<Dim>& bound,
                              const Dim& factor) {
  const auto modest = [](const Dim& dim) { return std::abs(dim.hint()) <= (int64_t{1} << 31); };
  if (!sum || !bound || !modest(*bound) || !modest(factor) || !modest(*sum)) return {};
  return *sum + *bound * factor;
}

Expr build(Sum sum) {
  if (sum.terms.empty()) return sum.constant;
  if (sum.terms.size() == 1 && sum.terms[0].factor.is(1) && sum.constant.is(0)) {
    return sum.terms[0].atom;
  }
  // Like layers get their terms in the same order, and so the same shader.
  std::ranges::sort(sum.terms, [](const Term& a, const Term& b) {
    if (a.atom->form != b.atom->form) return a.atom->form < b.atom->form;
    return std::pair(a.factor.typical(), a.atom->hash) <
           std::pair(b.factor.typical(), b.atom->hash);
  });
  ExprNode node{Op::Affine, Type::Index};
  node.args.reserve(sum.terms.size());
  node.dims.reserve(sum.terms.size() + 1);
  node.lowest = node.highest = sum.constant;
  for (const auto& [atom, factor] : sum.terms) {
    node.args.push_back(atom);
    node.dims.push_back(factor);
    const bool rising = factor.surely_non_negative();
    if (!rising && !factor.is_constant()) node.lowest = node.highest = std::nullopt;
    node.lowest = scaled_sum(node.lowest, rising ? atom->lowest : atom->highest, factor);
    node.highest = scaled_sum(node.highest, rising ? atom->highest : atom->lowest, factor);
  }
  node.dims.push_back(sum.constant);
  return Expr(std::move(node));
}

std::optional<Dim> divisor_of(const Expr& x, Op op) {
  return x->op == op ? x->args[1].as_dim() : std::nullopt;
}

// Rejoins one pair of digits: (x / d) * d + x % d is x, and (x / d % e) * d + x % d is x % (d * e).
bool rejoin_digits(Sum& sum) {
  for (const Term& low : sum.terms) {
    const std::optional<Dim> base = divisor_of(low.atom, Op::Mod);
    if (!base) continue;
    const Expr whole = low.atom->args[0];
    const Dim carry = low.factor * *base;
    const auto replace = [&sum, low, carry](const Expr& high, const Expr& joined) {
      sum.add(high, -carry);
      sum.add(low.atom, -low.factor);
      sum.add(joined, low.factor);
      return true;
    };
    const Expr quotient = divide(whole, *base);
    if (sum.holds(quotient, carry)) return replace(quotient, whole);
    for (const Term& high : sum.terms) {
      const std::optional<Dim> next = divisor_of(high.atom, Op::Mod);
      if (next && high.factor.hash() == carry.hash() &&
          modulo(quotient, *next).same_as(high.atom)) {
        return replace(Expr(high.atom), modulo(whole, *base * *next));
      }
    }
  }
  return false;
}

bool surely_below(const Expr& x, const Dim& limit) {
  // Today's values settle most cases without any algebra.
  return surely_non_negative(x) && x->highest && x->highest->hint() < limit.hint() &&
         (limit - *x->highest - 1).surely_non_negative();
}

// x = quotient * divisor + rest.
struct Parts {
  Expr quotient;
  Expr rest;
  Dim divisor;
};

Parts split(const Expr& x, const Dim& divisor) {
  const Sum sum(x);
  Sum quotient;
  Sum rest;
  const Dim::Split constant = sum.constant.split(divisor);
  quotient.constant = constant.quotient;
  rest.constant = constant.rest;
  for (const auto& [atom, factor] : sum.terms) {
    const Dim::Split parts = factor.split(divisor);
    if (parts.rest.is(0)) {
      quotient.terms.push_back({atom, parts.quotient});
    } else {
      rest.terms.push_back({atom, factor});
    }
  }
  return {build(std::move(quotient)), build(std::move(rest)), divisor};
}

// Splits by a factor of `divisor` that leaves a rest below itself, as 4 does in 4 * q + lane.
std::optional<Parts> split_by_factor(const Expr& x, const Dim& divisor) {
  if (x->op != Op::Affine) return {};
  for (size_t i = 0; i < x->args.size(); ++i) {
    Dim factor = x->dims[i];
    if (factor.is_constant()) factor = std::gcd(factor.hint(), divisor.common_factor());
    // A rest below the factor shows that to be positive, even where its formula does not.
    if (factor.is(1) || factor.hint() <= 0 || !divisor.surely_multiple_of(factor)) continue;
    Parts parts = split(x, factor);
    if (surely_below(parts.rest, factor)) return parts;
  }
  return {};
}

Expr opaque(Op op, const Expr& a, const Expr& b, std::optional<Dim> lowest = {},
            std::optional<Dim> highest = {}) {
  ExprNode node{op, Type::Index, {a, b}};
  node.lowest = std::move(lowest);
  node.highest = std::move(highest);
  return Expr(std::move(node));
}

}  // namespace

bool surely_non_negative(const Expr& x) { return x->lowest && x->lowest->surely_non_negative(); }

Expr linear(const std::vector<Expr>& terms, const std::vector<Dim>& factors) {
  Sum sum;
  sum.constant = factors.back();
  for (size_t i = 0; i < terms.size(); ++i) sum.add(terms[i], factors[i]);
  for (int round = 0; round < 16 && sum.terms.size() > 1 && rejoin_digits(sum); ++round) {
  }
  return build(std::move(sum));
}

Expr multiply(const Expr& a, const Expr& b) {
  if (const auto factor = b.as_dim()) return linear({a}, {*factor, 0});
  if (const auto factor = a.as_dim()) return linear({b}, {*factor, 0});
  return opaque(Op::Mul, a, b);
}

Expr divide(const Expr& a, const Expr& b) {
  const std::optional<Dim> divisor = b.as_dim();
  if (!divisor) return opaque(Op::Div, a, b);
  if (divisor->is(1)) return a;
  // Only an empty tensor has a zero extent, and nothing reads its elements.
  if (*divisor == 0 || surely_below(a, *divisor)) return 0;
  if (const auto known = a.as_dim()) return *known / *divisor;
  if (*divisor < 0) return divide(-a, -*divisor);

  const Parts parts = split(a, *divisor);
  const Expr& rest = parts.rest;
  if (const auto known = rest.as_dim()) return parts.quotient + *known / *divisor;
  if (surely_below(rest, *divisor)) return parts.quotient;
  if (const auto coarse = split_by_factor(rest, *divisor)) {
    return parts.quotient + divide(coarse->quotient, *divisor / coarse->divisor);
  }
  if (const auto inner = divisor_of(rest, Op::Div)) {
    return parts.quotient + divide(rest->args[0], *inner * *divisor);
  }
  if (const auto inner = divisor_of(rest, Op::Mod); inner && inner->surely_multiple_of(*divisor)) {
    return parts.quotient + modulo(divide(rest->args[0], b), *inner / *divisor);
  }
  std::optional<Dim> lowest;
  std::optional<Dim> highest;
  if (surely_non_negative(rest)) lowest = 0;
  if (rest->highest) {
    const Dim::Split count = (*rest->highest + 1).split(*divisor);
    highest = count.rest.is(0) ? count.quotient - 1 : *rest->highest / *divisor;
  }
  return parts.quotient + opaque(Op::Div, rest, b, lowest, highest);
}

Expr modulo(const Expr& a, const Expr& b) {
  const std::optional<Dim> divisor = b.as_dim();
  if (!divisor) return opaque(Op::Mod, a, b);
  if (divisor->is(1) || *divisor == 0) return 0;
  if (surely_below(a, *divisor)) return a;
  if (*divisor < 0) return -modulo(-a, -*divisor);

  Expr rest = split(a, *divisor).rest;
  if (const auto known = rest.as_dim()) return *known % *divisor;
  if (surely_below(rest, *divisor)) return rest;
  if (const auto coarse = split_by_factor(rest, *divisor)) {
    return modulo(coarse->quotient, *divisor / coarse->divisor) * coarse->divisor + coarse->rest;
  }
  if (const auto inner = divisor_of(rest, Op::Mod); inner && inner->surely_multiple_of(*divisor)) {
    return modulo(rest->args[0], b);
  }
  return opaque(Op::Mod, rest, b, 0, *divisor - 1);
}

Expr non_negative(const Expr& x) {
  if (surely_non_negative(x)) return true;
  if (x->highest && (-*x->highest - 1).surely_non_negative()) return false;
  // Dividing out a common factor gives all the lanes of a vector the same condition.
  Sum sum(x);
  int64_t common = 0;
  for (const Term& term : sum.terms) common = std::gcd(common, term.factor.common_factor());
  if (common > 1) {
    for (Term& term : sum.terms) term.factor = term.factor / common;
    sum.constant = sum.constant / common;
  }
  return Expr(ExprNode{Op::NonNegative, Type::Bool, {build(std::move(sum))}});
}

Expr extremum(Op op, const Expr& a, const Expr& b) {
  const bool is_min = op == Op::Min;
  if (surely_non_negative(b - a)) return is_min ? a : b;
  if (surely_non_negative(a - b)) return is_min ? b : a;
  // Either operand's bound holds on the side that the operation limits.
  const auto either = [](const std::optional<Dim>& x, const std::optional<Dim>& y) {
    return y ? y : x;
  };
  if (!is_min) return opaque(op, a, b, either(a->lowest, b->lowest));
  const bool natural = surely_non_negative(a) && surely_non_negative(b);
  return opaque(op, a, b, natural ? std::optional<Dim>(0) : std::nullopt,
                either(a->highest, b->highest));
}

}  // namespace fuselage::algebra
