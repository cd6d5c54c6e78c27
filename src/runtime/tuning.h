// Times the tiles of products on a device, so that selection need not go by another GPU's rates.
#pragma once

#include "compile/compiler.h"

namespace fuselage {

enum class Tuning : uint8_t { Never, IfStored, IfMissing, Again };

// Gives `compiler` the device's own rates, from the cache on disk or by measuring them.
void apply_tuning(Tuning tuning, const std::shared_ptr<gpu::Device>& device,
                  CompilerOptions& compiler);

}  // namespace fuselage
