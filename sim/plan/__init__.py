"""From a graph to stages: tiles, order, cores and each tensor's home."""
