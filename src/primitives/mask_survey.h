// Which keys an attention's mask leaves visible, and which it leaves untouched.
#pragma once

#include "graph/graph.h"

namespace fuselage {

inline constexpr int kSurveyedQueries = 16;

// No ordinary product makes up for a bias as low as this.
inline float hiding_bias(DType dtype) { return dtype == DType::F16 ? -65000.0F : -1e8F; }

// For a tile of queries, no key outside the first two counts, and the bias is zero between the
// others.
enum SurveyField : uint8_t { kFirstVisible, kEndVisible, kFirstClear, kEndClear, kSurveyFields };

// Its operand is the bias of the scores, [batch, queries, keys]. Gives [batch, tiles, fields].
struct MaskSurvey : Primitive {
  explicit MaskSurvey(float hiding) : hiding(hiding) {}
  std::string describe() const override { return "mask survey below " + std::to_string(hiding); }

  // A bias up to this hides a key, unless all of the query's keys are nearly as low.
  float hiding;
};

}  // namespace fuselage
