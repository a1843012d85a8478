"""How a read and a write slow each other on a port that moves one beat a cycle."""

from typing import NamedTuple


class PortUse(NamedTuple):
    """How a transfer uses the port when it is alone, as shares of its time."""

    beats: float


def shared_port_speeds(a: PortUse, b: PortUse) -> tuple[float, float]:
    """The speed of each, where 1 is its speed alone."""
    if a.beats + b.beats <= 1:
        return 1, 1
    return min(1, max(0.5, 1 - b.beats) / a.beats), min(1, max(0.5, 1 - a.beats) / b.beats)
