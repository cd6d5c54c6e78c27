// What an operator's lowering sees, and the table that lists the lowerings.
#pragma once

#include "base/error.h"
#include "graph/host.h"
#include "graph/math.h"
#include "graph/views.h"
#include "onnx/model.h"

namespace fuselage::onnx {

// Session options that change what an operator computes.
struct LoweringOptions {
  int64_t rotary_cache_offset = 0;
};

// Numbers that differ from one run to the next.
struct RunIdentity {
  Dim number;  // counts the session's runs
  Dim entropy;
};

struct Lowering {
  const Node& node;
  Graph& graph;
  HostEvaluator& host;
  const LoweringOptions& options;
  std::vector<Value> inputs;    // null where left out
  std::vector<Value> measured;  // see Operator::measure
  std::vector<Value> outputs;
  std::function<RunIdentity()> run_identity;

  bool has_input(size_t index) const { return index < inputs.size() && inputs[index]; }
  Value input(size_t index) const;
  // The elements of a small input, for use as sizes. If the GPU computes them, the plan is cut
  // before this node, so ask only for what decides a shape; read other operands with `at`.
  std::vector<Dim> integers(size_t index) const { return host.integers(input(index)); }
  Dim integer(size_t index) const;  // of an input that must have exactly one
  std::vector<double> reals(size_t index) const { return host.reals(input(index)); }
  // From an input if there is one, else from the attribute that older opsets had.
  std::optional<std::vector<Dim>> integers(size_t index, std::string_view attribute) const;
  // The element of an input that must have exactly one.
  Expr scalar(size_t index) const;
  DType output_type(size_t index = 0) const { return node.outputs.at(index).dtype; }
  void set(size_t index, Value value);
};

// Normalised, and checked for range and repeats.
std::vector<int> axes_of(const std::vector<Dim>& axes, int rank);
Value constant_of(Graph& graph, const Weight& weight);

using Reason = std::optional<std::string>;

struct Operator {
  std::string domain;
  std::string name;
  std::function<void(Lowering&)> lower;
  // Why a node cannot run, beyond the types that nothing can compute with.
  std::function<Reason(const Node&)> decline;
  // For a result whose size depends on data: an earlier step whose `measured_count` outputs are
  // handed to `lower`, which may then read them on the host.
  std::function<void(Lowering&)> measure;
  int measured_count = 0;
  int since = 1;             // the oldest form that it handles
  bool shapes_only = false;  // it never reads elements, so any input type will do
};

inline constexpr std::string_view kMicrosoft = "com.microsoft";

class OperatorTable {
 public:
  using Entries = std::map<std::pair<std::string, std::string>, Operator>;

  Operator& add(std::string_view name, std::function<void(Lowering&)> lower,
                std::string_view domain = "");
  // For an operator with one output.
  Operator& add_value(std::string_view name, std::function<Value(Lowering&)> lower,
                      std::string_view domain = "");
  const Operator* find(const Node& node) const;
  const Entries& entries() const { return entries_; }

 private:
  Entries entries_;
};

const OperatorTable& operator_table();

}  // namespace fuselage::onnx
