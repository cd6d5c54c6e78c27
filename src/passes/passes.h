// Recognitions and fusions: logical graph to logical graph. None knows the device, so each leaves
// the unfused form for selection to fall back on where it needs more than any device has.
#pragma once

#include <array>
#include <span>

#include "graph/graph.h"

namespace fuselage {

// A softmax that is spelled out, or that follows a subtraction of the maximum: a plain one.
void recognize_softmax(Graph& graph, std::span<const Value> outputs);
// Product, elementwise changes, softmax, product: one attention.
void recognize_attention(Graph& graph, std::span<const Value> outputs);
// An attention whose scores get a mask learns which blocks of keys it can skip.
void survey_masks(Graph& graph, std::span<const Value> outputs);
// A sum along the last axis, and a map of it and its input: one row transform, even of two such.
void recognize_row_norms(Graph& graph, std::span<const Value> outputs);
// Layers of which only one token is read, such as the last or a class token: that token alone.
void keep_wanted_rows(Graph& graph, std::span<const Value> outputs);
// Products of one activation with several weights, such as Q, K and V: one product.
void merge_projections(Graph& graph, std::span<const Value> outputs);
// An RMS normalisation before a quantised product: part of that product.
void absorb_norms(Graph& graph, std::span<const Value> outputs);
// An elementwise function of two quantised products of one input, as in a gated layer: one product.
void join_gates(Graph& graph, std::span<const Value> outputs);
// The RMS normalisations of one token's heads: part of the attention that reads them.
void spell_out_head_norms(Graph& graph, std::span<const Value> outputs);
// As merge_projections, for quantised products of one format. It comes last, because the passes
// that rebuild such products would lose what selection needs to take a merged one apart.
void merge_quantized_projections(Graph& graph, std::span<const Value> outputs);

struct Pass {
  const char* name;
  void (*run)(Graph& graph, std::span<const Value> outputs);
};

// In the order in which they run.
inline constexpr std::array kPasses = {
    Pass{"softmax", recognize_softmax},
    Pass{"attention", recognize_attention},
    Pass{"row norms", recognize_row_norms},
    Pass{"wanted rows", keep_wanted_rows},
    Pass{"masks", survey_masks},
    Pass{"projections", merge_projections},
    Pass{"absorbed norms", absorb_norms},
    Pass{"head norms", spell_out_head_norms},
    Pass{"gates", join_gates},
    Pass{"quantised projections", merge_quantized_projections},
};

}  // namespace fuselage
