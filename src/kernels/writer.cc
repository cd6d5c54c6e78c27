#include "kernels/writer.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/error.h"
#include "graph/math.h"
#include "kernels/codegen/sharing.h"
#include "kernels/map/map.h"

namespace fuselage {
namespace {

constexpr double kLongSeconds = 0.05;

bool forms_runs(const std::vector<Element>& elements, int run) {
  for (size_t i = 0; i < elements.size(); ++i) {
    const Element& first = elements[i / run * run];
    if (!elements[i].mask.same_as(first.mask) || (first.address % run).as_integer() != 0 ||
        (elements[i].address - first.address).as_integer() != static_cast<int64_t>(i % run)) {
      return false;
    }
  }
  return true;
}

}  // namespace

KernelWriter::KernelWriter(const Cluster& cluster, const Variants::Variant& chosen,
                           const MemoryMap& memory, const Target& target)
    : variant_(*chosen.node),
      finish_(chosen.finish),
      memory_(memory),
      target_(target),
      outputs_{{cluster.root, cluster.output}} {
  const Node& variant = variant_;
  // A variant that only merges partial results finds the updates made.
  for (size_t at = 0; at < variant.operands.size() && outputs_.size() == 1; ++at) {
    if (!variant.primitive || !as<Kernel>(variant)->takes_updates_to(at)) continue;
    for (const Node* update : cluster.updates) outputs_.push_back({update, update});
  }
  Shader& shader = draft_.shader;
  shader.work = variant.primitive ? as<Kernel>(variant)->work(variant) : work_of_elements(variant);
  if (variant.primitive) shader.turns = as<Kernel>(variant)->turns(variant);
  const bool repeats = !shader.turns.is(1);
  shader.divisible =
      !repeats && (!shader.work.is_constant() ||
                   static_cast<double>(shader.work.hint()) > kLongSeconds * target.starting_pace());
  set("TURN", repeats ? fmt::format("u32({})", draft_.parameters.reserve()) : "0u");
  set("FIRST_GROUP", shader.divisible ? fmt::format("u32({})", draft_.parameters.reserve()) : "0u");
  set("F16", static_cast<int>(target.f16));
  set("I64", static_cast<int>(target.i64));
  set("SCALAR_TILES", static_cast<int>(target.scalar_tiles));
  set("ASSUMES_FINITE", static_cast<int>(target.assumes_finite));
  if (target.assumes_finite) set("UNKNOWN_ZERO", draft_.parameters.name_of(0));
  set("GROUPS_PER_ROW", kGroupsPerRow);
}

Expr KernelWriter::read(int operand, const Index& coords, const Expr& mask,
                        const std::vector<Expr>& args) const {
  return masked(memory_.resolve(substitute(this->operand(operand).body, coords, args)), mask);
}

Expr KernelWriter::read_result(const Index& coords, const Expr& mask) const {
  return memory_.resolve(Value(&root()).at(coords, mask));
}

int64_t KernelWriter::stride(int operand, int axis) const {
  return stride_along(dominant_fetch(memory_.resolve(this->operand(operand).body)), axis);
}

size_t KernelWriter::tensors_read(int operand) const {
  std::set<const Node*> tensors;
  for (const Expr& fetch : memory_.fetches(this->operand(operand))) tensors.insert(fetch->node);
  return tensors.size();
}

// A variant of another rank than its root is in row-major order, as the root then is.
std::vector<int> KernelWriter::axis_order() const {
  return node().shape.size() == root().shape.size() ? memory_.order(root())
                                                    : row_major(node().shape.size());
}

Index KernelWriter::coords_at(const Expr& address) const {
  return fuselage::coords_at(node().shape, axis_order(), address);
}

Dim KernelWriter::stored_inner_size() const {
  const std::vector<int> order = axis_order();
  const auto inner = std::find_if(order.rbegin(), order.rend(),
                                  [&](int axis) { return !node().shape[axis].is(1); });
  return inner == order.rend() ? 1 : node().shape[*inner];
}

void KernelWriter::function(std::string name, Signature signature, Type type, int width,
                            const std::function<Expr(const Index&, int)>& body) {
  Accessor& accessor =
      draft_.accessors.emplace_back(Accessor{std::move(name), std::move(signature)});
  const Index parameters = coordinates(accessor.signature.extents);
  for (int lane = 0; lane < width; ++lane)
    accessor.results.push_back(cast(type, body(parameters, lane)));
}

void KernelWriter::packed_halves(std::string name, Signature signature,
                                 const std::function<Expr(const Index&, int)>& body) {
  function(std::move(name), std::move(signature), Type::F32, 8, body);
  draft_.accessors.back().packs_results = true;
}

Expr KernelWriter::apply_epilogue(const Element& element) const {
  Expr value = narrow(node().dtype, element.value);
  // It keeps the mask off what the value itself reads.
  const Expr placeholder = Expr::arg(-2, value.type());
  const auto around_value = [&](const Expr& open) {
    return rewrite(masked(open, element.mask),
                   [&](const Expr& part) { return part.same_as(placeholder) ? value : part; });
  };
  if (finish_ && current_ == 0) {
    value = around_value(memory_.resolve(
        substitute(finish_->body, unflatten(element.address, finish_->extents), {placeholder})));
  }
  const Node& output = *outputs_[current_].node;
  if (&output == &root()) return value;
  const Expr body = output.operands[0].at(
      fuselage::coords_at(output.shape, memory_.order(output), element.address));
  return around_value(rewrite(memory_.resolve(body), [&](const Expr& part) {
    return part->node == &root() ? placeholder : part;
  }));
}

void KernelWriter::store(std::string name, Signature signature, int width,
                         const std::function<Element(const Index&, int)>& body, Combine combine) {
  Accessor& accessor =
      draft_.accessors.emplace_back(Accessor{std::move(name), std::move(signature)});
  const Index parameters = coordinates(accessor.signature.extents);
  for (int lane = 0; lane < width; ++lane) {
    Element element = body(parameters, lane);
    element.value = apply_epilogue(element);
    accessor.stores.push_back(std::move(element));
  }
  accessor.combine = combine;
  accessor.output = current_;
  accessor.run =
      combine == Combine::Replace ? 1 << std::countr_zero(static_cast<unsigned>(width)) : 1;
  while (accessor.run > 1 && !forms_runs(accessor.stores, accessor.run)) accessor.run /= 2;
}

void KernelWriter::for_each_update(const std::function<void(int)>& write) {
  for (current_ = 1; current_ < outputs_.size(); ++current_) write(static_cast<int>(current_) - 1);
  current_ = 0;
  set("UPDATES", std::ssize(outputs_) - 1);
}

void KernelWriter::set(std::string name, const Dim& value) {
  draft_.values[std::move(name)] = value.is_constant()
                                       ? std::to_string(value.hint())
                                       : fmt::format("u32({})", draft_.parameters.name_of(value));
}

void KernelWriter::set_size(std::string name, const Dim& value) {
  draft_.values[std::move(name)] = fmt::format(
      "u32({})", value.is_constant() ? open_size(value.hint()) : draft_.parameters.name_of(value));
}

void KernelWriter::set_type(std::string name, Type type, int width) {
  draft_.values[std::move(name)] = wgsl_type(type, width, target_);
}

void KernelWriter::launch(std::string_view file, const Dim& groups) {
  draft_.file = file;
  draft_.shader.groups = groups;
  set_size("GROUPS", groups);
}

Shader KernelWriter::finish() {
  draft_.shader.name = node().primitive ? node().primitive->describe() : "map";
  std::vector<const Node*> outputs;
  for (const Output& output : outputs_) outputs.push_back(output.node);
  return emit(std::move(draft_), outputs, target_);
}

std::vector<Shader> generate_shaders(const Cluster& cluster, const MemoryMap& memory,
                                     const Target& target) {
  std::vector<Shader> shaders;
  for (const Variants::Variant& variant : variants_of(*cluster.root)) {
    KernelWriter writer(cluster, variant, memory, target);
    if (const Kernel* kernel = as<Kernel>(*variant.node)) {
      kernel->generate(writer);
    } else {
      generate_map(writer);
    }
    shaders.push_back(writer.finish());
    shaders.back().when = variant.when;
  }
  return shaders;
}

}  // namespace fuselage
