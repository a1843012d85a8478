"""The SimPy units, which execute stages and their commands."""
