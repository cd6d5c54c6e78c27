// What a primitive generates its shader with: a .wgsl template, and accessors built from whatever
// was fused around it.
#pragma once

#include "graph/bindings.h"
#include "graph/memory_map.h"
#include "kernels/codegen/emit.h"
#include "kernels/variants.h"

namespace fuselage {

class KernelWriter {
 public:
  // `variant` is the cluster's root, or one of that root's variants.
  KernelWriter(const Cluster& cluster, const Variants::Variant& variant, const MemoryMap& memory,
               const Target& target);

  const Node& node() const { return current_ == 0 ? variant_ : root(); }
  const Target& target() const { return target_; }
  const Operand& operand(int index) const { return node().operands.at(index); }
  // The element of an operand, or zero where `mask` fails. `args` stand for its Args.
  Expr read(int operand, const Index& coords, const Expr& mask = true,
            const std::vector<Expr>& args = {}) const;
  // An element that the kernel stored earlier. The kernel must take no epilogue.
  Expr read_result(const Index& coords, const Expr& mask = true) const;
  // How far apart, at least, an operand's neighbours along `axis` lie in memory; 0 if unknown.
  int64_t stride(int operand, int axis) const;
  size_t tensors_read(int operand) const;
  Index coords_at(const Expr& address) const;
  DType stored_dtype() const { return outputs_[current_].node->dtype; }
  Dim stored_inner_size() const;

  // Defines a function that returns `width` lanes: a scalar, a vector or an array of vec4.
  void function(std::string name, Signature signature, Type type, int width,
                const std::function<Expr(const Index&, int lane)>& body);
  // Defines a function that returns 8 lanes as halves, packed in a vec4<u32>.
  void packed_halves(std::string name, Signature signature,
                     const std::function<Expr(const Index&, int lane)>& body);
  // Splits the latest function, NAME, so that a kernel need not wait for its reads: `fetch_NAME`
  // starts them and gives a `Words_NAME`, which NAME takes as a last parameter. Beyond `max_words`,
  // a function is computed whole in its fetch, and a store keeps the other reads for itself.
  void split_off_fetches(int max_words = 8) { draft_.accessors.back().max_held_words = max_words; }
  // Defines a function that applies the epilogue to `width` elements and stores them. Where their
  // addresses are visibly aligned and consecutive, and their masks the same, they go as a vector.
  // Any `combine` but Replace is atomic, and skips the epilogue.
  void store(std::string name, Signature signature, int width,
             const std::function<Element(const Index&, int lane)>& body,
             Combine combine = Combine::Replace);
  // Makes the latest store, which adds 32-bit elements, do so with one instruction for each.
  void use_atomic_add() { draft_.accessors.back().atomic_add = true; }

  // Lets workgroups see each other's stores within one dispatch, in no particular order. The result
  // must have 32-bit elements, and be stored one at a time.
  void share_result() { draft_.shares_result = true; }

  // Calls `write` with the number of each of the cluster's updates, which is `node` for that time.
  // Sets UPDATES to their count.
  void for_each_update(const std::function<void(int number)>& write);

  // Sets a template value. A size that varies becomes a u32 parameter.
  void set(std::string name, const Dim& value);
  void set(std::string name, std::string_view text) { draft_.values[std::move(name)] = text; }
  // The same for a size that the template uses only at run time, so that layers can differ in it.
  void set_size(std::string name, const Dim& value);
  void set_type(std::string name, Type type, int width = 1);
  // Says that a thread divides so seldom that layers may differ in their divisors too.
  void divides_seldom() { draft_.parameters.open_divisors = true; }
  void use_matrix_units() { draft_.shader.matrix_units = true; }
  // The template finds its workgroup with `group_index`, and must return if that reaches GROUPS.
  void launch(std::string_view file, const Dim& groups);

  Shader finish();

 private:
  struct Output {
    const Node* root;
    const Node* node;
  };

  const Node& root() const { return *outputs_[current_].root; }
  std::vector<int> axis_order() const;
  Expr apply_epilogue(const Element& element) const;

  const Node& variant_;
  std::optional<Operand> finish_;
  const MemoryMap& memory_;
  const Target& target_;
  Draft draft_;
  std::vector<Output> outputs_;  // the cluster's own, then its updates
  size_t current_ = 0;
};

// One, or one for each variant.
std::vector<Shader> generate_shaders(const Cluster& cluster, const MemoryMap& memory,
                                     const Target& target);

}  // namespace fuselage
