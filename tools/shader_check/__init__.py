"""Checks generated shaders with the compilers of other back ends and GPUs, without those GPUs."""
