#include <cstring>
#include <tuple>

#include "base/error.h"
#include "compile/plan.h"

namespace fuselage {
namespace {

// Structured bindings make a member that is added later and not listed here a compile error.
#define FUSELAGE_MEMBERS(Type, ...) \
  auto members(Type& whole) {       \
    auto& [__VA_ARGS__] = whole;    \
    return std::tie(__VA_ARGS__);   \
  }
FUSELAGE_MEMBERS(Hash, a, b)
FUSELAGE_MEMBERS(SymbolRange, a, b)
FUSELAGE_MEMBERS(SizeTable::Entry, a, b, c, d)
FUSELAGE_MEMBERS(SizeTable, a, b)
FUSELAGE_MEMBERS(onnx::Probe, a, b, c)
FUSELAGE_MEMBERS(onnx::Origin, a, b)
FUSELAGE_MEMBERS(gpu::PipelineSource, a, b, c, d)
FUSELAGE_MEMBERS(Resource, a, b, c, d)
FUSELAGE_MEMBERS(Step, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
FUSELAGE_MEMBERS(PlanConstant, a, b, c, d, e, f)
FUSELAGE_MEMBERS(PlanOutput, a, b, c, d, e)
FUSELAGE_MEMBERS(Plan, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
#undef FUSELAGE_MEMBERS

// Walks a value for `copy`, which either writes the bytes that it is shown or fills them.
template <typename T, typename Copy>
void transfer(T& value, const Copy& copy) {
  if constexpr (std::is_scalar_v<T>) {
    copy(std::as_writable_bytes(std::span(&value, 1)));
  } else if constexpr (requires { value.has_value(); }) {
    bool present = value.has_value();
    transfer(present, copy);
    if (present) transfer(value ? *value : value.emplace(), copy);
  } else if constexpr (requires { value.resize(0); }) {
    uint64_t count = value.size();
    transfer(count, copy);
    value.resize(count);
    if constexpr (std::is_scalar_v<typename T::value_type>) {
      copy(std::as_writable_bytes(std::span(value)));
    } else {
      for (auto& element : value) transfer(element, copy);
    }
  } else {
    std::apply([&](auto&... member) { (transfer(member, copy), ...); }, members(value));
  }
}

Hash checksum_of(std::span<const std::byte> bytes) { return hash_of(bytes).add(FUSELAGE_VERSION); }

}  // namespace

std::vector<std::byte> to_bytes(const Plan& plan) {
  std::vector<std::byte> bytes;
  const auto write = [&](std::span<std::byte> part) {
    bytes.insert(bytes.end(), part.begin(), part.end());
  };
  Plan copy = plan;
  transfer(copy, write);
  Hash checksum = checksum_of(bytes);
  transfer(checksum, write);
  return bytes;
}

Plan plan_from_bytes(std::span<const std::byte> bytes) {
  Hash checksum;
  require(bytes.size() > sizeof checksum, "a plan's bytes are cut short");
  std::memcpy(&checksum, bytes.last(sizeof checksum).data(), sizeof checksum);
  bytes = bytes.first(bytes.size() - sizeof checksum);
  require(checksum == checksum_of(bytes), "a plan's bytes are damaged, or from another version");
  Plan plan;
  transfer(plan, [&](std::span<std::byte> part) {
    require(part.size() <= bytes.size(), "a plan's bytes are cut short");
    std::copy_n(bytes.data(), part.size(), part.data());
    bytes = bytes.subspan(part.size());
  });
  return plan;
}

}  // namespace fuselage
