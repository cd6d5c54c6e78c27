#pragma once

#include "kernels/kernel.h"
#include "primitives/mask_survey.h"

namespace fuselage {

KernelPtr mask_survey_kernel(const MaskSurvey& survey);

}  // namespace fuselage
