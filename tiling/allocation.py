"""Placing buffers in the scratchpads. A buffer lies within one scratchpad."""

from collections.abc import Sequence

from tilespad.accel.spec.hardware import Scratchpad


def place(sizes_bytes: Sequence[int], scratchpad: Scratchpad) -> list[tuple[int, int]] | None:
    """A scratchpad and an offset for each size, or None if they do not fit.

    The largest go first: each into the emptiest scratchpad or, failing that, the first with room.
    """
    capacity, count = scratchpad.bytes, min(scratchpad.count, len(sizes_bytes))
    if sum(sizes_bytes) > capacity * count:
        return None
    largest_first = sorted(range(len(sizes_bytes)), key=sizes_bytes.__getitem__, reverse=True)
    for spread in (True, False):
        used = [0] * count
        places = [(0, 0)] * len(sizes_bytes)
        for index in largest_first:
            size = sizes_bytes[index]
            if spread:
                chosen = used.index(min(used))
            else:
                chosen = next((n for n, taken in enumerate(used) if taken + size <= capacity), 0)
            places[index] = (chosen, used[chosen])
            used[chosen] += size
        if max(used) <= capacity:
            return places
    return None
