"""A workload as tensors and nodes, and the passes over it."""
