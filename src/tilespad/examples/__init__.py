"""Example scenarios. The first comment of each says what it teaches."""
