"""Single operators, timed on the GPU alone."""
