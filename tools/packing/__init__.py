"""The parts of tools/pack.py."""
