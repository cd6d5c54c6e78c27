#pragma once

#include "gpu/device.h"

namespace fuselage {

// Runs a product and an attention with known results on the matrix units. Drivers have been seen
// to compile cooperative matrices wrongly.
bool matrix_units_work(const std::shared_ptr<gpu::Device>& device, const Target& target);

}  // namespace fuselage
