#include "kernels/attention/survey.h"

#include "graph/math.h"
#include "kernels/writer.h"

namespace fuselage {
namespace {

// Beside a key with this bias or more, hidden keys have no weight.
constexpr float kOrdinaryBias = -1000;

class SurveyKernel : public Kernel {
 public:
  explicit SurveyKernel(MaskSurvey survey) : survey_(std::move(survey)) {}

  std::string describe() const override { return survey_.describe(); }
  bool takes_epilogue() const override { return false; }

  void generate(KernelWriter& kernel) const override {
    const Shape& extents = kernel.operand(0).extents;
    const Shape& shape = kernel.node().shape;
    const Dim quads = ceil_div(extents[2], 4);
    kernel.function("kinds", {{extents[0], shape[1] * kSurveyedQueries, quads}}, Type::U32, 4,
                    [&](const Index& p, int lane) {
                      const Expr key = p[2] * 4 + lane;
                      const Expr inside = key < extents[2];
                      const Expr bias =
                          kernel.read(0, {p[0], min(p[1], extents[1] - 1), key}, inside);
                      const Expr known = !is_nan(bias);
                      const auto count = [](const Expr& holds) { return cast(Type::U32, holds); };
                      const Expr kind = 1 - count(known & (bias <= survey_.hiding)) +
                                        count(known & (bias >= kOrdinaryBias)) +
                                        count(known & equal(bias, 0.0F));
                      return select(inside, kind, zero(Type::U32));
                    });
    const Signature result{{shape[0] * shape[1]}, Type::I32, kSurveyFields};
    kernel.store("store", result, kSurveyFields, [&](const Index& p, int lane) {
      return Element{p[0] * static_cast<int>(kSurveyFields) + lane, result.value(lane)};
    });
    kernel.set("QUERIES", kSurveyedQueries);
    kernel.set_size("KEYS", extents[2]);
    kernel.set_size("TILES", shape[1]);
    kernel.launch("attention/survey.wgsl", shape[0] * shape[1]);
  }

 private:
  MaskSurvey survey_;
};

}  // namespace

KernelPtr mask_survey_kernel(const MaskSurvey& survey) {
  return std::make_shared<SurveyKernel>(survey);
}

}  // namespace fuselage
