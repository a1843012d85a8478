"""Where each tensor lives, and from which op to which, as lines of text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tilespad.accel.isa.stages import CoreStage, Fetch, Home, HostStage, distinct_buffers
from tilespad.sim.graph.nodes import Graph
from tilespad.sim.graph.storage import Storage
from tilespad.sim.plan.planned import PlannedSegment


@dataclass
class _Life:
    writer: str = ""  # the first
    user: str = ""  # the last to read or write it
    fetched_at: str = ""  # the op with which its first piece is issued
    homes: Sequence[Home] = field(default_factory=list)


def whereabouts(graph: Graph, segments: Sequence[PlannedSegment]) -> Iterator[str]:
    """A line for each tensor that takes up memory. A view lives in the tensor that holds it."""
    storage = Storage(op.group.aliases for segment in segments for op in segment.ops)
    lives = _lives(segments, storage)
    kept = set(map(storage.holder_name, graph.outputs))
    width = min(40, max(map(len, lives), default=0))
    yield "Where each tensor lives"
    for name, life in lives.items():
        if name in graph.tensors:
            start = f"from {life.writer}" if life.writer else "from the start"
            end = "to the end" if name in kept else f"to {life.user}"
            yield f"  {name:<{width}}  {_place(life, graph.tensors[name].size, start, end)}"


def _lives(segments: Sequence[PlannedSegment], storage: Storage) -> dict[str, _Life]:
    lives: dict[str, _Life] = {}
    for ops, segment, *_ in segments:
        issued: list[_Life] = []
        for stage in segment.stages:
            op = ops[stage.op].group.nodes[0].name
            if isinstance(stage, HostStage) and not any(stage.work):
                continue
            for name in stage.reads + stage.writes:
                life = lives.setdefault(storage.holder_name(name), _Life())
                life.homes = stage.homes.get(name) or life.homes
                if isinstance(stage, Fetch):
                    issued.append(life)
                else:
                    life.writer = life.writer or op * (name in stage.writes)
                    life.user = op
            while issued and isinstance(stage, CoreStage):
                life = issued.pop()
                life.fetched_at = life.fetched_at or op
    return lives


def _place(life: _Life, elements: int, start: str, end: str) -> str:
    if not life.homes:
        return f"dram, {start} {end}"
    home, cores = life.homes[0], {home.core for home in life.homes}
    buffers = distinct_buffers(life.homes)
    ranges = " + ".join(f"{b.offset_bytes}..{b.offset_bytes + b.size_bytes}" for b in buffers)
    where = f"{home.buffer.memory} bytes {ranges}"
    if home.core is not None:
        where += f" of core {home.core}" if len(cores) == 1 else f" of {len(cores)} cores"
    held = end_so_far = 0
    for one in sorted(life.homes, key=lambda home: home.first):
        held += max(0, one.end - max(one.first, end_so_far))
        end_so_far = max(end_so_far, one.end)
    part = "" if held == elements else f"{min(99, max(1, 100 * held // elements))}% in "
    if home.is_copy:
        return f"dram, {start} {end}; fetched {part or 'into '}{where}, from {life.fetched_at} to {life.user}"
    return f"{part}{where}{' and the rest in dram' * bool(part)}, {start} {end}"
