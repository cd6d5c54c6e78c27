#include "kernels/codegen/cancellation.h"

#include <algorithm>

#include "graph/math.h"

namespace fuselage {
namespace {

constexpr int kCancellationDepth = 4;

// The varying parts that `x` is a weighted sum of.
void collect_terms(const Expr& x, int depth, HashSet& terms) {
  if (x->op == Op::Literal) return;
  terms.insert(x->hash);
  const bool sums = x->op == Op::Add || x->op == Op::Sub;
  const bool scales = (x->op == Op::Mul || x->op == Op::Div) && x->args[1].as_real();
  if (depth == 0 || !(sums || scales)) return;
  for (const Expr& arg : x->args) collect_terms(arg, depth - 1, terms);
}

bool share_a_term(const Expr& a, const Expr& b) {
  HashSet left;
  HashSet right;
  collect_terms(a, kCancellationDepth, left);
  collect_terms(b, kCancellationDepth, right);
  return std::ranges::any_of(right, [&](const Hash& term) { return left.contains(term); });
}

// Whether `x` can take away from a sum.
bool negates(const Expr& x, int depth) {
  const bool scales = (x->op == Op::Mul || x->op == Op::Div) && x->args[1].as_real();
  if (x->op == Op::Sub || (scales && *x->args[1].as_real() < 0)) return true;
  return depth > 0 && (scales || x->op == Op::Add) &&
         (negates(x->args[0], depth - 1) || negates(x->args[1], depth - 1));
}

}  // namespace

std::optional<size_t> operand_to_hide(const Expr& expr) {
  const Op op = expr->op;
  if (expr.type() != Type::F32 || expr->args.size() != 2) return {};
  const Expr& a = expr->args[0];
  const Expr& b = expr->args[1];
  if (op == Op::Mul && b.as_real() == 0.0) return 1;
  const bool divides = is_quotient(expr);
  if (divides && a.as_real() == 0.0) return 0;
  const bool may_cancel = divides ? a.same_as(b)
                                  : (op == Op::Sub || op == Op::Add) &&
                                        negates(expr, kCancellationDepth) && share_a_term(a, b);
  return may_cancel ? std::optional<size_t>(1) : std::nullopt;
}

}  // namespace fuselage
