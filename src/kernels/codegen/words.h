// Elements to and from the 32-bit words that every buffer is made of.
#pragma once

#include <span>

#include "base/target.h"
#include "graph/graph.h"

namespace fuselage {

// The widest vector, in words, in which the element at `address` has a fixed place.
int widest_vector(DType dtype, const Expr& address);

// The element of at most 32 bits that starts at bit `shift` of `word`.
Expr decode_word(DType dtype, const Expr& word, const Expr& shift, const Target& target);

// Reads a Fetch from `pages` bindings that start at `binding` and hold vectors of `words` words.
Expr unpack_fetch(const Expr& fetch, int binding, int pages, int words, const Target& target);

// The words for consecutive elements. Too few to fill a word lie in its low bits.
std::vector<Expr> pack_elements(DType dtype, std::span<const Expr> elements);

}  // namespace fuselage
