// The intermediate form. Every node reads its operands through expressions, so fusing two nodes is
// substituting one expression into another.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/expr.h"

namespace fuselage {

class Graph;

inline constexpr int kMaxRank = 24;
inline constexpr int64_t kMaxElements = (int64_t{1} << 31) - (1 << 20);

// A tensor in a graph: a cheap handle.
class Value {
 public:
  Value() = default;
  explicit Value(const Node* node) : node_(node) {}

  explicit operator bool() const { return node_ != nullptr; }
  const Node* operator->() const { return node_; }
  const Node* node() const { return node_; }
  Graph& graph() const;
  DType dtype() const;
  const Shape& shape() const;
  int rank() const;
  const Dim& dim(int axis) const;  // negative axes count from the end
  Dim size() const;
  bool empty() const;

  // The element at `coords`, which must be in range wherever `mask` holds; elsewhere zero.
  Expr at(const Index& coords, const Expr& mask = true) const;
  // The same, for coordinates in a shape that this one broadcasts to.
  Expr broadcast_at(const Index& coords, const Expr& mask = true) const;
  Expr at_flat(const Expr& position, const Expr& mask = true) const;

 private:
  const Node* node_ = nullptr;
};

using Body = std::function<Expr(const Index&)>;

// An expression over the coordinates of `extents`.
struct Operand {
  Operand(Shape extents, const Body& body, int64_t rereads = 1);
  explicit Operand(Value whole, int64_t rereads = 1);
  Expr at(const Index& coords, const Expr& mask = true) const;

  Shape extents;
  Expr body;
  int64_t rereads;  // about how often the kernel evaluates each element
};

// What a node does, other than map. Lowerings and passes deal in the logical ones of
// src/primitives; selection replaces each by a Kernel.
class Primitive {
 public:
  virtual ~Primitive() = default;
  // Its name and every setting: nodes that agree in this and in their operands are merged.
  virtual std::string describe() const = 0;
};

// Where a map's elements live.
enum class Placement : uint8_t {
  Auto,
  Inline,      // recomputed by every reader where budgets allow, as dequantised weights are
  Stored,      // in memory, in row-major order; of constants, computed once and kept
  Contiguous,  // a view if that has its last axis contiguous in memory, else stored
};

// Fills `bytes` with a constant's data from `offset` on.
using ConstantReader = std::function<void(size_t offset, std::span<std::byte> bytes)>;

struct Node {
  enum class Kind : uint8_t { Input, Constant, Map, Primitive };

  Kind kind;
  DType dtype;
  Shape shape;
  std::vector<Operand> operands;  // a map has one
  std::shared_ptr<const Primitive> primitive;
  Placement placement = Placement::Auto;
  const Node* base = nullptr;  // a map that this kernel updates in place
  // For a recognised pattern: the same value as the model spelled it, should no kernel fit.
  const Node* unfused = nullptr;
  int input = -1;
  ConstantReader reader;
  std::optional<Hash> weight;  // which of the model's weights a constant is; none for a small table

  // Set by the graph.
  Graph* graph = nullptr;
  int id = 0;
  int origin = -1;  // the ONNX node
  Hash hash;
  bool constant = false;  // the same in every run of every plan
  bool empty = false;
};

// The node's primitive if it is a T, or null.
template <typename T>
const T* as(const Node& node) {
  return dynamic_cast<const T*>(node.primitive.get());
}

class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  int origin() const { return origin_; }
  void set_origin(int origin) { origin_ = origin; }
  size_t node_count() const { return nodes_.size(); }

  Value input(int index, DType dtype, Shape shape);
  Value weight(const Hash& identity, DType dtype, Shape shape, ConstantReader reader);
  Value constant(DType dtype, Shape shape, std::vector<std::byte> bytes);
  // The result of `body` is converted to `dtype`; floats are rounded only if they are stored.
  Value map(DType dtype, Shape shape, const Body& body, Placement placement = Placement::Auto);
  // A map whose elements are those of `operand`: for a whole tensor, that tensor.
  Value map(DType dtype, const Operand& operand);
  Value apply(std::shared_ptr<const Primitive> primitive, DType dtype, Shape shape,
              std::vector<Operand> operands);
  // A primitive whose output starts as `base` and is written only in part. Where `base` is an input
  // that shares its buffer with the output, nothing is copied.
  Value update(std::shared_ptr<const Primitive> primitive, Value base,
               std::vector<Operand> operands);
  // A stored copy that is merged with no other node and made in every run.
  Value private_copy(Value x);

  // Makes everything that reads `old` read `replacement`, which has as many elements.
  void replace(Value old, Value replacement);
  // Gives a node another primitive, with the same operands and result.
  void assign(Value node, std::shared_ptr<const Primitive> primitive);
  // A twin of `x`, which stays as it is when `x` is replaced.
  Value preserve(Value x);
  // Gives `fused`, having noted what to fall back on.
  Value with_fallback(Value fused, Value unfused);
  // What `outputs` need, producers first.
  std::vector<Value> live_nodes(std::span<const Value> outputs) const;

 private:
  Value add(Node node);

  int origin_ = -1;
  std::deque<Node> nodes_;
  HashMap<const Node*> by_hash_;
};

// The distinct Loads in a node's operands.
std::vector<Expr> loads_of(const Node& node);
// A Load of a map, replaced by the map's body.
Expr inline_load(const Expr& load);

std::string text_of(const Expr& expr);
std::string text_of(const Node& node);

}  // namespace fuselage
