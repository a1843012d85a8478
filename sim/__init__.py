"""Workloads, graph passes, the runner and its statistics."""
