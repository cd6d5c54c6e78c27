// A forked child has a copy of an open GPU's state, but not its driver's threads, and shares the
// kernel's handles with its parent. It must neither use that GPU nor release anything of it.
#pragma once

namespace fuselage::gpu {

// Call before a driver is loaded, and before a GPU is opened.
void watch_for_forks();
void note_gpu_opened();

// How many forks lie between this process and the one that first loaded a driver.
int fork_depth();
// Whether a GPU was opened before one of those forks.
bool gpu_is_inherited();
// Throws if so, with what to do about it.
void refuse_inherited_gpu();

inline constexpr const char* kForkAdvice =
    "start workers with multiprocessing's \"spawn\" method, or fork before registering the "
    "provider";

}  // namespace fuselage::gpu
