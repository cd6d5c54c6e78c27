#pragma once

namespace fuselage {

class Dim;
class KernelWriter;

// The kernel for a stored map: each thread computes one vector of its elements.
void generate_map(KernelWriter& kernel);

// Launches one thread for each of `count` items, which calls the accessor `visit`.
void launch_each(KernelWriter& kernel, const Dim& count);

}  // namespace fuselage
