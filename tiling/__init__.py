"""Pure functions from an access pattern and the hardware to a tile plan, and on to commands."""
