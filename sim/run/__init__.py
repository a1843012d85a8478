"""Executing a planned workload, and adding up its result."""
