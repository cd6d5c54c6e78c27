#include "graph/size_table.h"

#include <array>

#include "graph/polynomial.h"

namespace fuselage {
namespace {

using Operation = SizeTable::Operation;

bool relation_holds(int64_t value, Guard::Relation relation) {
  if (relation == Guard::Relation::NonNegative) return value >= 0;
  return (value == 0) == (relation == Guard::Relation::Zero);
}

// Formulas share their parts, so spelled out in full they may double in length with each layer.
constexpr int kMostSpelledEntries = 400;

std::string spell(const SizeTable& table, int64_t size, int& budget) {
  constexpr std::array kRelations = {"== 0", "!= 0", ">= 0"};
  const auto [operation, function, a, b] = table.entries.at(size);
  if (operation == Operation::Constant) return std::to_string(a);
  if (operation == Operation::Symbol) return fmt::format("s{}", a);
  if (--budget < 0) return "...";
  const std::string left = spell(table, a, budget);
  if (operation == Operation::Guard) return fmt::format("{} {}", left, kRelations.at(b));
  const std::string right = spell(table, b, budget);
  if (function == SizeFunction::Add || function == SizeFunction::Multiply)
    return left + (function == SizeFunction::Add ? "+" : "*") + right;
  return fmt::format("{}({}; {})", name_of(function), left, right);
}

}  // namespace

bool SizeTable::evaluate(std::span<const int64_t> symbols, std::vector<int64_t>& values) const {
  if (symbols.size() != ranges.size()) return false;
  for (size_t i = 0; i < symbols.size(); ++i) {
    if (symbols[i] < ranges[i].lowest || symbols[i] > ranges[i].highest) return false;
  }
  values.resize(entries.size());
  try {
    for (size_t at = 0; at < entries.size(); ++at) {
      const auto [operation, function, a, b] = entries[at];
      switch (operation) {
        case Operation::Constant:
          values[at] = a;
          break;
        case Operation::Symbol:
          values[at] = symbols[a];
          break;
        case Operation::Apply:
          values[at] = apply(function, values[a], values[b]);
          break;
        case Operation::Guard:
          if (!relation_holds(values[a], static_cast<Guard::Relation>(b))) return false;
      }
    }
  } catch (const Error&) {
    return false;  // Tracing again will name the node.
  }
  return true;
}

std::string SizeTable::text(Size size) const {
  int budget = kMostSpelledEntries;
  return spell(*this, size, budget);
}

Size SizeTableBuilder::entry(Operation operation, int64_t a, int64_t b, SizeFunction function) {
  const auto [known, added] = known_.try_emplace(Hash()
                                                     .add(static_cast<uint64_t>(operation))
                                                     .add(static_cast<uint64_t>(function))
                                                     .add(a)
                                                     .add(b),
                                                 table_.entries.size());
  if (added) table_.entries.push_back({operation, function, a, b});
  return known->second;
}

Size SizeTableBuilder::add(const Dim& dim) {
  if (dim.is_constant()) return entry(Operation::Constant, dim.hint());
  if (const auto found = known_.find(dim.hash()); found != known_.end()) return found->second;
  const auto chain = [&](std::optional<Size>& total, SizeFunction function, Size next) {
    total = total ? apply(function, *total, next) : next;
  };
  std::optional<Size> sum;
  for (const Term& term : dim.polynomial()->terms) {
    std::optional<Size> factors;
    if (term.coefficient != 1) factors = add(term.coefficient);
    for (const AtomPtr& atom : term.atoms) {
      if (atom->symbol >= 0) {
        chain(factors, SizeFunction::Multiply, entry(Operation::Symbol, atom->symbol));
      } else {
        const Size first = add(atom->a);
        chain(factors, SizeFunction::Multiply, apply(atom->function, first, add(atom->b)));
      }
    }
    chain(sum, SizeFunction::Add, *factors);
  }
  if (dim.polynomial()->constant != 0)
    chain(sum, SizeFunction::Add, add(dim.polynomial()->constant));
  return known_[dim.hash()] = *sum;
}

std::vector<Size> SizeTableBuilder::add(std::span<const Dim> dims) {
  std::vector<Size> sizes;
  for (const Dim& dim : dims) sizes.push_back(add(dim));
  return sizes;
}

void SizeTableBuilder::add_guards() {
  for (; guards_added_ < env_.guards().size(); ++guards_added_) {
    const Guard& guard = env_.guards()[guards_added_];
    entry(Operation::Guard, add(guard.dim), static_cast<int64_t>(guard.relation));
  }
}

SizeTable SizeTableBuilder::finish() {
  add_guards();
  table_.ranges = env_.ranges();
  return std::move(table_);
}

}  // namespace fuselage
