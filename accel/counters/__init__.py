"""What a run leaves behind: cycles, events and energy."""
