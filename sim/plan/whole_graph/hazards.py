"""What each stage must wait for, from the order of issue and the bytes that stages touch."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from tilespad.accel.isa.commands import Buffer
from tilespad.accel.isa.stages import CoreStage, Home, HostStage, Stage


class _Touch(NamedTuple):
    low: int
    high: int
    is_write: bool
    stage: Stage
    home: Home | None = None


def add_waits(stages: Sequence[Stage]) -> None:
    """A read waits for earlier writes of its bytes, and a write for earlier reads and writes."""
    history: defaultdict[Hashable, list[_Touch]] = defaultdict(list)
    divided = _divided_homes(stages)
    # A core takes its stages in turn, so their buffers can only clash with homes.
    with_homes = {home.buffer.memory for stage in stages for home, _ in stage.homes_used()}
    latest: dict[str, Stage] = {}  # by executor
    for stage in stages:
        waits = dict.fromkeys(stage.waits)
        for place, touch in _touches(stage, with_homes):
            kept, is_part = [touch], touch.home in divided
            for earlier in history[place]:
                overlaps = earlier.low < touch.high and touch.low < earlier.high
                is_sibling = is_part and earlier.home is touch.home
                if overlaps and (touch.is_write or earlier.is_write) and not is_sibling:
                    waits[earlier.stage] = None
                # Whoever waits for this write has thereby waited for what it covers.
                covers = touch.low <= earlier.low and earlier.high <= touch.high
                if is_part or not (touch.is_write and covers):
                    kept.append(earlier)
            history[place] = kept
        for executor in sorted(stage.executors()):
            waits[latest.get(executor, stage)] = None
            latest[executor] = stage
        stage.waits = [other for other in waits if other is not stage]
    _hold_launches(stages)


def _divided_homes(stages: Sequence[Stage]) -> set[Home]:
    """Those that are written in parts, each under its own name. The names order their users."""
    names: defaultdict[Home, set[str]] = defaultdict(set)
    for stage in stages:
        for name in stage.writes:
            for home in stage.homes.get(name, ()):
                names[home].add(name)
    return {home for home, parts in names.items() if len(parts) > 1}


def _touches(stage: Stage, memories: set[str]) -> Iterator[tuple[Hashable, _Touch]]:
    """A tensor is one place under its name, wherever it lives. Buffers count in `memories`."""
    for name in stage.reads:
        yield ("tensor", name), _Touch(0, 1, False, stage)
    for name in stage.writes:
        yield ("tensor", name), _Touch(0, 1, True, stage)
    for home, is_write in stage.homes_used():
        yield (home.buffer.memory, home.core), _Touch(*_bytes(home.buffer), is_write, stage, home)
    for buffer, core in stage.buffers_used():
        if buffer.memory in memories:
            yield (buffer.memory, core), _Touch(*_bytes(buffer), True, stage)


def _bytes(buffer: Buffer) -> tuple[int, int]:
    return buffer.offset_bytes, buffer.offset_bytes + buffer.size_bytes


def _hold_launches(stages: Sequence[Stage]) -> None:
    """The host prepares and launches ahead of the cores, but not past an op of its own that the
    launched one needs: that op would have to wait for all of them."""
    gates: dict[str, list[Stage]] = {}  # what the host must have done before a reader's launch
    opening: dict[int, Stage] = {}
    launches: dict[int, Stage] = {}
    for stage in stages:
        needed = list(dict.fromkeys(gate for name in stage.reads for gate in gates.get(name, ())))
        if isinstance(stage, CoreStage):
            first = opening[stage.op]
            first.waits += [
                gate for gate in needed if gate.op != stage.op and gate not in first.waits
            ]
            gates |= {name: [launches[stage.op]] for name in stage.writes}
        elif isinstance(stage, HostStage):
            opening.setdefault(stage.op, stage)
            launches[stage.op] = stage
            gates |= {name: [stage] if any(stage.work) else needed for name in stage.writes}
