"""The tables and figures of a sweep."""
