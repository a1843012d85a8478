"""What a chip is: its description, and the presets."""
