#pragma once

#include <span>

#include "ep/ort.h"

namespace fuselage::ep {

// Permutes a tensor's axes, for a Scan along any axis but the first. It stages through the host.
void transpose(const OrtValue* input, std::span<const size_t> permutation, OrtValue* output);

}  // namespace fuselage::ep
