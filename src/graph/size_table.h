// The sizes and guards of a plan as plain data: a straight program over its symbols.
#pragma once

#include "graph/dim.h"

namespace fuselage {

// A position among the values of a SizeTable.
using Size = int32_t;

struct SizeTable {
  enum class Operation : uint8_t {
    Constant,  // `a`
    Symbol,    // number `a`
    Apply,     // `function` of the earlier values `a` and `b`
    Guard,     // fails unless value `a` is as the Guard::Relation `b` says
  };
  struct Entry {
    Operation operation;
    SizeFunction function;
    int64_t a;
    int64_t b;
  };

  // Fails if a symbol is out of its range, a guard does not hold or a size overflows.
  bool evaluate(std::span<const int64_t> symbols, std::vector<int64_t>& values) const;
  int64_t constant(Size size) const { return entries[size].a; }
  std::string text(Size size) const;

  std::vector<SymbolRange> ranges;
  std::vector<Entry> entries;
};

class SizeTableBuilder {
 public:
  // Takes the guards so far first, so that a table that does not apply fails early.
  explicit SizeTableBuilder(const ShapeEnv& env) : env_(env) { add_guards(); }

  Size add(const Dim& dim);
  std::vector<Size> add(std::span<const Dim> dims);
  Size apply(SizeFunction function, Size a, Size b) {
    return entry(SizeTable::Operation::Apply, a, b, function);
  }
  SizeTable finish();

 private:
  Size entry(SizeTable::Operation operation, int64_t a, int64_t b = 0, SizeFunction function = {});
  void add_guards();

  const ShapeEnv& env_;
  size_t guards_added_ = 0;
  SizeTable table_;
  HashMap<Size> known_;
};

}  // namespace fuselage
