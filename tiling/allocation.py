"""Placing buffers in a core's SRAMs. A buffer lies within one room that holds its role."""

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from tilespad.accel.cost.arithmetic import total
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import own_memories
from tilespad.tiling.operands import Operand

Wanted = Sequence[tuple[Operand, int]]  # each buffer's operand and bytes


class Room(NamedTuple):
    """A free range of one SRAM."""

    memory: str
    offset_bytes: int
    size_bytes: int
    holds: frozenset[str]


class Need(NamedTuple):
    """One operand's buffers, for arrays of candidate tiles."""

    role: str
    size_bytes: Any
    copies: Any


def whole_rooms(hardware: Hardware) -> list[Room]:
    """A core's SRAMs with nothing in them."""
    return [Room(m.name, 0, m.size_bytes, m.holds) for m in own_memories(hardware)]


def place(wanted: Wanted, rooms: Sequence[Room]) -> list[tuple[str, int]] | None:
    """A memory and an offset for each buffer, or None if they do not fit.

    Those with the fewest rooms to choose from go first, and of those the largest: each into the
    emptiest room or, failing that, the first with space.
    """
    sizes = [room.size_bytes for room in rooms]
    if sum([size for _, size in wanted]) > sum(sizes):
        return None
    choices = _choices_of(wanted, rooms)
    if not all(choices):
        return None
    order = sorted(range(len(wanted)), key=lambda n: (len(choices[n]), -wanted[n][1]))
    for spread in (True, False):
        free = sizes.copy()
        places = [("", 0)] * len(wanted)
        for index in order:
            size, some = wanted[index][1], choices[index]
            if spread:
                chosen = max(some, key=free.__getitem__)
            else:
                chosen = next((n for n in some if size <= free[n]), some[0])
            room = rooms[chosen]
            places[index] = (room.memory, room.offset_bytes + room.size_bytes - free[chosen])
            free[chosen] -= size
            if free[chosen] < 0:
                break
        else:
            return places
    return None


def can_place(wanted: Wanted, rooms: Sequence[Room]) -> bool:
    """Whether `place` succeeds."""
    return is_roomy(wanted, rooms) or place(wanted, rooms) is not None


def is_roomy(wanted: Wanted, rooms: Sequence[Room]) -> bool:
    """Whether each buffer has a room to go to, and any one room would take them all."""
    smallest_bytes = min([room.size_bytes for room in rooms], default=0)
    return sum([size for _, size in wanted]) <= smallest_bytes and all(_choices_of(wanted, rooms))


def may_be_placed(needs: Sequence[Need], rooms: Sequence[Room]) -> Any:
    """False where `place` is sure to fail."""
    is_possible: Any = True
    for roles, some in _contests({need.role for need in needs}, rooms):
        own = [need for need in needs if need.role in roles]
        taken = total(need.size_bytes * need.copies for need in own)
        is_possible = is_possible & (taken <= sum(room.size_bytes for room in some))
        if len(some) > 1:
            largest = max(room.size_bytes for room in some)
            large = total((need.size_bytes > largest / 2) * need.copies for need in own)
            is_possible = is_possible & (large <= len(some))
            for _, size_bytes, copies in own:
                is_possible = is_possible & ((size_bytes <= largest) | (copies == 0))
    return is_possible


def shortage(wanted: Wanted, rooms: Sequence[Room]) -> tuple[Sequence[Room], list[int]]:
    """For buffers that do not fit: the fewest rooms that are too small, and the sizes they lack."""
    for roles, some in _contests({operand.sram_role for operand, _ in wanted}, rooms):
        contending = [(operand, size) for operand, size in wanted if operand.sram_role in roles]
        if not can_place(contending, some):
            return some, [size for _, size in contending]
    return rooms, [size for _, size in wanted]


def _holding(roles: set[str], holds: Sequence[frozenset[str]]) -> tuple[int, ...]:
    return tuple(n for n, held in enumerate(holds) if not roles.isdisjoint(held))


def _choices_of(wanted: Wanted, rooms: Sequence[Room]) -> list[tuple[int, ...]]:
    return _choices(tuple([o.sram_role for o, _ in wanted]), tuple([r.holds for r in rooms]))


@lru_cache(maxsize=256)
def _choices(roles: tuple[str, ...], holds: tuple[frozenset[str], ...]) -> list[tuple[int, ...]]:
    """The rooms for each buffer."""
    eligible = {role: _holding({role}, holds) for role in set(roles)}
    return [eligible[role] for role in roles]


def _contests(roles: set[str], rooms: Sequence[Room]) -> Iterator[tuple[set[str], list[Room]]]:
    """Sets of rooms, smallest first, each with the roles that can go nowhere else."""
    for some, numbers in _contested(frozenset(roles), tuple(room.holds for room in rooms)):
        yield some, [rooms[n] for n in numbers]


@lru_cache(maxsize=256)
def _contested(
    roles: frozenset[str], holds: tuple[frozenset[str], ...]
) -> list[tuple[set[str], tuple[int, ...]]]:
    """A role that shares no room with the others in a set adds nothing to their own contests."""
    found: dict[tuple[int, ...], set[str]] = {}
    for count in range(1, len(roles) + 1):
        for some in map(set, itertools.combinations(sorted(roles), count)):
            rivals = (
                set(_holding({role}, holds)).intersection(_holding(some - {role}, holds))
                for role in some
            )
            if count == 1 or all(rivals):
                found.setdefault(_holding(some, holds), set()).update(some)
    return [(found[numbers], numbers) for numbers in sorted(found, key=len)]
