"""Checked timings of Fuselage beside Microsoft's WebGPU provider and PyTorch. See README.md."""
