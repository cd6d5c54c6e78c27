// Expressions as WGSL statements.
#pragma once

#include <string>
#include <vector>

#include "base/target.h"
#include "graph/expr.h"

namespace fuselage {

std::string_view wgsl_type(Type type, const Target& target);
// A scalar, a vector of up to 4, or an array of vec4.
std::string wgsl_type(Type type, int width, const Target& target);
std::string wgsl_words(int words);

// The 32-bit values that a dispatch receives. Keeping them out of the source lets one pipeline
// serve many sizes and layers.
class Parameters {
 public:
  std::string name_of(const Dim& value);
  // The number of a node to blame. It has a parameter to itself, so that layers can differ in it.
  std::string name_of_origin(int64_t origin);
  // A parameter that is 0 unless the runtime says otherwise. It must come before all others.
  std::string reserve();
  const std::vector<Dim>& values() const { return values_; }
  const std::vector<size_t>& origins() const { return origins_; }

  bool open_divisors = false;  // see KernelWriter::divides_seldom

 private:
  std::vector<Dim> values_;
  std::vector<size_t> origins_;  // positions among the values
  size_t reserved_ = 0;
};

// What a binding is an array of.
struct BoundArray {
  int words = 4;  // in each vector
  bool atomic = false;
};

// Prints the body of one function; each distinct subexpression is computed once.
class Printer {
 public:
  // `args` gives the text of each Arg.
  Printer(const Target& target, Parameters& parameters, const std::vector<BoundArray>& arrays,
          std::vector<std::string> args)
      : target_(target), parameters_(parameters), arrays_(arrays), args_(std::move(args)) {}

  // A printer for an inner block, with other Args.
  Printer nested(std::vector<std::string> args) const {
    Printer inner(target_, parameters_, arrays_, std::move(args));
    inner.prefix_ = prefix_ + "n";
    return inner;
  }

  // Emits what `expr` needs and gives a name or literal for it.
  std::string value(const Expr& expr);
  void assume(const Expr& expr, std::string name) { names_[expr->hash] = std::move(name); }
  void statement(const std::string& text) { body_ += "  " + text + "\n"; }
  const std::string& body() const { return body_; }
  bool reports_faults() const { return reports_faults_; }

 private:
  std::string size(const Dim& dim);
  std::string literal(const Expr& expr);
  std::string hidden(const std::string& real);
  std::string affine(const Expr& expr, const std::vector<std::string>& args);
  std::string division(const Expr& expr, const std::string& a, const std::string& b);
  std::string operation(const Expr& expr, const std::vector<std::string>& args);

  const Target& target_;
  Parameters& parameters_;
  const std::vector<BoundArray>& arrays_;
  std::vector<std::string> args_;
  HashMap<std::string> names_;
  std::string prefix_ = "t";
  std::string body_;
  bool reports_faults_ = false;
};

}  // namespace fuselage
