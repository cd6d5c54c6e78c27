#include "onnx/symbols.h"

#include <algorithm>
#include <bit>
#include <ranges>

namespace fuselage::onnx {
namespace {

// What tuning expects of a tensor's first axis, of any other count, and of a float.
constexpr int64_t kTypicalBatch = 2;
constexpr int64_t kTypicalLength = 192;
constexpr int64_t kTypicalFloat = std::bit_cast<int32_t>(2.0F);
// A signal is expected to be long enough to leave so many frames after its strides.
constexpr int64_t kTypicalFrames = 96;
constexpr int64_t kLongestStride = 512;
// Larger ones could overflow as definitions are put into each other.
constexpr int64_t kLargestFactor = int64_t{1} << 20;

int64_t stride_of(const Node& node) {
  if (node.op == "STFT") return kLongestStride / 4;
  const auto found = node.attributes.find("strides");
  if (found == node.attributes.end() || node.op == "ConvTranspose") return 1;
  const auto* strides = std::get_if<std::vector<int64_t>>(&found->second);
  return strides != nullptr && strides->size() == 1
             ? std::clamp<int64_t>(strides->front(), 1, kLongestStride)
             : 1;
}

// The most by which a chain of windows over one axis shortens `value`.
int64_t total_stride(const Model& model, int value) {
  std::vector<int64_t> strides(model.values.size());
  strides[value] = 1;
  for (const Node& node : model.nodes) {
    if (!node.has_input(0) || node.op == "Shape") continue;
    int64_t before = 0;
    for (const Port& port : node.inputs) {
      if (port.value >= 0) before = std::max(before, strides[port.value]);
    }
    for (const Port& port : node.outputs) {
      if (port.value >= 0 && port.value != value)
        strides[port.value] = std::min(before * stride_of(node), kLongestStride);
    }
  }
  return std::ranges::max(strides);
}

bool add_scaled(Definition& sum, const Number& number, int64_t factor,
                const Definitions& definitions) {
  if (std::abs(factor) > kLargestFactor) return false;
  const auto known = definitions.find(number);
  if (known == definitions.end()) {
    if ((sum.factors[number] += factor) == 0) sum.factors.erase(number);
    return true;
  }
  sum.constant += factor * known->second.constant;
  return std::ranges::all_of(known->second.factors, [&](const auto& term) {
    return add_scaled(sum, term.first, factor * term.second, definitions);
  });
}

// Solves `zero` for `number`. Only a sum is of use, since a difference is not known to be positive.
std::optional<Definition> solve_for(const Number& number, Definition zero) {
  const int64_t divisor = -zero.factors.extract(number).mapped();
  const auto divide = [divisor](int64_t& term) {
    return term % divisor == 0 && (term /= divisor) >= 0;
  };
  if (!divide(zero.constant) || !std::ranges::all_of(std::views::values(zero.factors), divide))
    return {};
  return zero;
}

}  // namespace

const std::vector<Dim>& Symbols::probe(int value, bool contents,
                                       const std::function<Dim(size_t, int64_t)>& make) {
  if (const auto found = probed_.find({value, contents}); found != probed_.end())
    return found->second;
  const std::vector<int64_t>& numbers = contents ? tensors_.contents(value) : tensors_.shape(value);
  trace_.probes.push_back({value, contents, numbers.size()});
  std::vector<Dim>& dims = probed_[{value, contents}];
  for (size_t index = 0; index < numbers.size(); ++index) {
    trace_.numbers.push_back({value, contents, index});
    dims.push_back(make(index, numbers[index]));
  }
  return dims;
}

const std::vector<Dim>& Symbols::probe(int value, bool contents) {
  ShapeEnv& env = *trace_.env;
  return probe(value, contents, [&](size_t index, int64_t number) {
    if (contents && is_float(tensors_.dtype(value))) return env.symbol(number, 0, kTypicalFloat);
    if (contents) return env.symbol(number, number > 0 ? 1 : 0, kTypicalLength);
    const DeclaredDim* dim = declared({value, false, index});
    if (dim != nullptr && dim->size == number) return env.pinned_symbol(number);
    const bool is_batch = index == 0 && tensors_.shape(value).size() > 1;
    if (is_batch) return env.symbol(number, 1, kTypicalBatch);
    const bool may_be_signal =
        is_float(tensors_.dtype(value)) && index + 1 == tensors_.shape(value).size() && index < 3;
    const int64_t stride = may_be_signal ? total_stride(model_, value) : 1;
    return env.symbol(number, 1, std::max(kTypicalLength, kTypicalFrames * stride));
  });
}

std::vector<Dim> Symbols::counters(int value) {
  return probe(value, false, [&](size_t, int64_t number) { return trace_.env->symbol(number, 0); });
}

const DeclaredDim* Symbols::declared(const Number& number) const {
  const auto& shape = model_.values[number.value].shape;
  const bool applies =
      !number.contents && shape && shape->size() == tensors_.shape(number.value).size();
  return applies ? &(*shape)[number.index] : nullptr;
}

// Some exporters give every open size one name, so those of one tensor are not taken to agree.
void Symbols::share_by_name(const Number& number, int64_t size) {
  const DeclaredDim* dim = declared(number);
  if (dim == nullptr || dim->name.empty() || dim->name == "?") return;
  const Number& first = named_.try_emplace({dim->name, size}, number).first->second;
  Definition free;
  if (first.value != number.value && add_scaled(free, first, 1, trace_.definitions) &&
      !free.factors.contains(number))
    trace_.definitions.try_emplace(number, free);
}

Dim Symbols::resolve(const Number& number) {
  const std::vector<Dim>& dims = probe(number.value, number.contents);
  const Dim own = dims.at(number.index);
  const auto known = trace_.definitions.find(number);
  if (own.is_constant() || known == trace_.definitions.end()) return own;
  Dim sum = known->second.constant;
  for (const auto& [other, factor] : known->second.factors) sum = sum + resolve(other) * factor;
  return sum.hint() == own.hint() && sum == own ? sum : own;
}

std::vector<Dim> Symbols::read(int value, bool contents) {
  std::vector<Dim> dims = probe(value, contents);
  for (size_t index = 0; index < dims.size(); ++index) {
    if (!dims[index].is_constant()) share_by_name({value, contents, index}, dims[index].hint());
    dims[index] = resolve({value, contents, index});
  }
  return dims;
}

std::optional<Definition> in_free_numbers(const Dim& dim, const Trace& trace,
                                          const Definitions& definitions) {
  const std::optional<Dim::Linear> linear = dim.as_linear();
  if (!linear || std::abs(linear->constant) > INT32_MAX) return {};
  Definition sum{linear->constant};
  for (const auto& [symbol, factor] : linear->factors) {
    if (!add_scaled(sum, trace.numbers[symbol], factor, definitions)) return {};
  }
  return sum;
}

Definitions solve_equalities(const Trace& trace) {
  Definitions definitions = trace.definitions;
  for (const Guard& guard : trace.env->guards()) {
    if (guard.relation != Guard::Relation::Zero) continue;
    const std::optional<Definition> zero = in_free_numbers(guard.dim, trace, definitions);
    if (!zero) continue;
    for (const Number& number : std::views::reverse(std::views::keys(zero->factors))) {
      if (auto solved = solve_for(number, *zero)) {
        definitions[number] = *std::move(solved);
        break;
      }
    }
  }
  return definitions;
}

}  // namespace fuselage::onnx
