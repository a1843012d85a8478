"""The tables and figures that set several runs side by side."""
