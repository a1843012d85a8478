"""What each operator means: its signature, access pattern, vector program and reference."""
