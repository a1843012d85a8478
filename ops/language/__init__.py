"""How an operator is written: vector values, access patterns, tracing and fusion."""
