"""The hardware: its description, its instruction and command formats, and its SimPy units."""
