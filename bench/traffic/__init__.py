"""Streams of requests whose shapes keep changing."""
