"""PyTorch networks with seeded random weights. Only builders import this: it is slow to load."""
