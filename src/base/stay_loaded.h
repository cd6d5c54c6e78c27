#pragma once

namespace fuselage {

// Keeps this library in the process once it is unregistered: tensors and driver callbacks can
// outlive that. On Linux the linker's `nodelete` does the same.
void stay_loaded();

}  // namespace fuselage
