"""Which bytes of each SRAM are taken during each wave. All cores' SRAMs have one map."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tilespad.accel.isa.commands import Buffer, round_up
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import OnChip, own_memories
from tilespad.tiling.allocation import Room

Gap = tuple[int, int]  # the first byte, and one past the last
ALIGNMENT_BYTES = 8  # the widest element


class Space:
    """Buffers are reserved for a range of waves."""

    def __init__(self, hardware: Hardware) -> None:
        self._own = own_memories(hardware)
        self._taken: defaultdict[tuple[str, int], list[Gap]] = defaultdict(list)

    def reserve(self, buffer: Buffer, waves: Iterable[int]) -> None:
        """Take the buffer's bytes."""
        for wave in waves:
            self._taken[buffer.memory, wave].append(_range_of(buffer))

    def cancel(self, buffer: Buffer, waves: Iterable[int]) -> None:
        """Give them back."""
        for wave in waves:
            self._taken[buffer.memory, wave].remove(_range_of(buffer))

    def gaps(
        self, memory: OnChip, waves: Iterable[int], among: Sequence[Gap] | None = None
    ) -> list[Gap]:
        """What is free throughout, of the whole memory or `among` some gaps."""
        taken = sorted({used for wave in waves for used in self._taken[memory.name, wave]})
        return without([(0, memory.size_bytes)] if among is None else among, taken)

    def rooms(self, wave: int) -> list[Room]:
        """Where a core can put its buffers."""
        return [
            Room(memory.name, start, end - start, memory.holds)
            for memory in self._own
            for start, end in self.gaps(memory, [wave])
        ]


def without(gaps: Sequence[Gap], taken: Sequence[Gap]) -> list[Gap]:
    """What is left of the gaps. `taken` is in the order of addresses."""
    left = []
    for start, end in gaps:
        for low, high in taken:
            if high > start and low < end:
                left.append((start, low))
                start = round_up(high, ALIGNMENT_BYTES)
        left.append((start, end))
    return [(start, end) for start, end in left if start < end]


def largest(gaps: Sequence[Gap]) -> int:
    """The bytes in the largest gap."""
    return max((end - start for start, end in gaps), default=0)


def address_in(gaps: Sequence[Gap], size_bytes: int, memory: OnChip) -> int:
    """In the tightest gap, against an end of the memory if it reaches one.

    The tensors of a chain then take turns at the two ends, and leave one gap between them.
    """
    start, end = min((g for g in gaps if g[1] - g[0] >= size_bytes), key=lambda g: g[1] - g[0])
    if start and end == memory.size_bytes:
        return (end - size_bytes) // ALIGNMENT_BYTES * ALIGNMENT_BYTES
    return start


def _range_of(buffer: Buffer) -> Gap:
    return buffer.offset_bytes, buffer.offset_bytes + buffer.size_bytes
