#include "kernels/codegen/words.h"

#include "graph/math.h"

namespace fuselage {
namespace {

// With native f16 these give F16, so that a copy into a matrix tile converts nothing.
constexpr Function kLowHalf{"low_half", Type::F16, 0, nullptr};
constexpr Function kHighHalf{"high_half", Type::F16, 0, nullptr};
constexpr Function kUnpackHalf{"unpack_half", Type::F32, 1, nullptr};
constexpr Function kPackHalves{"pack_halves", Type::U32, 1, nullptr};
constexpr Function kJoinI64{"join_i64", Type::I64, 0, nullptr};
constexpr Function kJoinU64{"join_u64", Type::U64, 0, nullptr};

Expr encode(DType dtype, const Expr& element) {
  if (dtype == DType::F16) return half_bits(element);
  if (dtype == DType::BF16) return bfloat_bits(element);
  const Expr word = bitcast(Type::U32, element);
  return is_signed_integer(dtype) && bit_width(dtype) < 32 ? word & ((1 << bit_width(dtype)) - 1)
                                                           : word;
}

// Two halves that came from one word are that word again.
Expr pack_halves(const Expr& low, const Expr& high) {
  const auto word_of = [](const Expr& element, const Function& half) {
    const Expr narrow = cast(Type::F16, element);
    return narrow->function == &half ? std::optional(narrow->args[0]) : std::nullopt;
  };
  const std::optional<Expr> first = word_of(low, kLowHalf);
  const std::optional<Expr> second = word_of(high, kHighHalf);
  return first && second && first->same_as(*second) ? *first : call(kPackHalves, {low, high});
}

}  // namespace

Expr decode_word(DType dtype, const Expr& word, const Expr& shift, const Target& target) {
  const int bits = bit_width(dtype);
  if (bits == 32) return bitcast(compute_type(dtype), word);
  if (dtype == DType::F16 && target.f16) {
    return cast(Type::F32, shift.as_integer() == 16 ? call(kHighHalf, {word})
                                                    : call(kLowHalf, {word >> shift}));
  }
  if (dtype == DType::F16) return call(kUnpackHalf, {word >> shift});
  if (dtype == DType::BF16) return bitcast(Type::F32, (word >> shift) << 16);
  if (is_signed_integer(dtype)) return cast(Type::I32, word << (32 - bits - shift)) >> (32 - bits);
  return cast(compute_type(dtype), (word >> shift) & ((1 << bits) - 1));
}

int widest_vector(DType dtype, const Expr& address) {
  int words = 4;
  while (words > 1 && !(address % (words * 32 / bit_width(dtype))).as_integer()) words /= 2;
  return words;
}

Expr unpack_fetch(const Expr& fetch, int binding, int pages, int words, const Target& target) {
  const DType dtype = fetch->node->dtype;
  const int bits = bit_width(dtype);
  const int per_vector = words * 32 / bits;
  const Expr vector = fetch->args[0] / per_vector;
  const Expr bit = fetch->args[0] % per_vector * bits;
  const int64_t page_size = target.max_binding_bytes / 4 / words;

  const auto word = [&](int64_t lane) {
    Expr result = zero(Type::U32);
    for (int page = 0; page < pages; ++page) {
      const Expr at = vector - page * page_size;
      const Expr mask = pages == 1 ? fetch->args[1] : fetch->args[1] & in_range(at, page_size);
      const Expr loaded(ExprNode{Op::Words, Type::U32, {at, mask}, {}, binding + page});
      result = result | Expr(ExprNode{Op::Lane, Type::U32, {loaded}, {}, lane});
    }
    return result;
  };
  const int64_t lane = words == 1 ? 0 : (bit / 32).as_integer().value_or(0);
  if (bits == 64)
    return call(dtype == DType::I64 ? kJoinI64 : kJoinU64, {word(lane), word(lane + 1)});
  return decode_word(dtype, word(lane), bit % 32, target);
}

std::vector<Expr> pack_elements(DType dtype, std::span<const Expr> elements) {
  const int bits = bit_width(dtype);
  std::vector<Expr> words;
  for (size_t i = 0; i < elements.size(); ++i) {
    const int shift = static_cast<int>(i) * bits % 32;
    if (bits == 64) {
      words.push_back(cast(Type::U32, elements[i]));
      words.push_back(cast(Type::U32, elements[i] >> 32));
    } else if (dtype == DType::F16 && i + 1 < elements.size()) {
      words.push_back(pack_halves(elements[i], elements[i + 1]));
      ++i;
    } else if (shift == 0) {
      words.push_back(encode(dtype, elements[i]));
    } else {
      words.back() = words.back() | encode(dtype, elements[i]) << shift;
    }
  }
  return words;
}

}  // namespace fuselage
