"""The tables and figures of one run."""
