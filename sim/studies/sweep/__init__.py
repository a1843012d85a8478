"""Sweeps: a grid of settings, run here or on a cluster, and what the points say. See driver.py."""
