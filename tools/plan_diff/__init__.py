"""Generates every plan and shader for a corpus of models, without a GPU, and compares commits."""
