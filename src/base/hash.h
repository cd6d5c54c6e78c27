#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

namespace fuselage {

// A structural fingerprint, wide enough to stand for the identity of what it describes.
struct Hash {
  uint64_t low = 0x243f6a8885a308d3;
  uint64_t high = 0x13198a2e03707344;

  Hash& add(uint64_t word) {
    low = scramble(low ^ word) + high;
    high = scramble(high + word * 0x9e3779b97f4a7c15) ^ low;
    return *this;
  }
  Hash& add(const Hash& other) { return add(other.low).add(other.high); }
  Hash& add(std::string_view text) {
    for (const char letter : text) add(static_cast<uint64_t>(letter));
    return add(text.size());
  }
  auto operator<=>(const Hash&) const = default;

  struct Bucket {
    size_t operator()(const Hash& hash) const { return hash.low; }
  };

 private:
  static uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }
};

// Quick enough for a model's weights.
Hash hash_of(std::span<const std::byte> bytes);

template <typename... Parts>
Hash hash_of(std::string_view name, const Parts&... parts) {
  Hash hash = Hash().add(name);
  (hash.add(parts), ...);
  return hash;
}

template <typename T>
using HashMap = std::unordered_map<Hash, T, Hash::Bucket>;
using HashSet = std::unordered_set<Hash, Hash::Bucket>;

}  // namespace fuselage
