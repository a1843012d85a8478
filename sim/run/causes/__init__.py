"""What holds each op up, from its own counters, and the settings that attack it."""
