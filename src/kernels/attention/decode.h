// Attention for one query, as when a language model generates a token.
#pragma once

#include "kernels/attention/attention.h"

namespace fuselage {

// The operands of every attention kernel.
enum AttentionOperand : uint8_t { kQuery, kKey, kValue, kScore, kFirstKey, kEndKey, kSink };
std::vector<Operand> operands_of(const Attention& attention, int64_t key_rereads);

Value attend_one_query(Graph& graph, DType dtype, const Attention& attention);

}  // namespace fuselage
