"""The bytes in each memory, and what kernels make of them."""
