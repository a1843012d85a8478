"""Which core takes which job, and which of their loads one read can feed."""

import itertools
from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial

from tilespad.accel.isa.commands import Command, Compute, JobCommands, Load, Multicast
from tilespad.accel.isa.stages import CoreStage, dealt_in_blocks
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import memories_of


def deal(stage: CoreStage, hardware: Hardware) -> list[tuple[Iterable[int], JobCommands]]:
    """Each core's jobs, and their commands: a block of neighbours, or the next when it is free."""
    cores = len(stage.cores)
    streams = [stage.commands() for _ in stage.cores]
    if stage.first_free:
        # At the start every core is free, so the first jobs go round in core order.
        opening = min(stage.jobs, cores * stage.jobs_in_flight)
        rest = iter(range(opening, stage.jobs))
        return [(itertools.chain(range(n, opening, cores), rest), streams[n]) for n in range(cores)]
    blocks = stage.shares or dealt_in_blocks(stage.jobs, cores)
    tensors = {
        name
        for name, homes in stage.homes.items()
        if name in stage.reads and memories_of(hardware)[homes[0].buffer.memory].multicast
    }
    if tensors and cores > 1:
        rounds = _Rounds(stage.cores, blocks, streams, tensors)
        streams = [partial(rounds.commands, position) for position in range(cores)]
    return list(zip(blocks, streams, strict=True))


class _Rounds:
    """Makes every core's n-th job at once, and marks the loads of one tile in the same step.

    All cores meet those loads in one order, so waiting for each other cannot deadlock.
    """

    def __init__(
        self,
        cores: Sequence[int],
        blocks: Sequence[Iterable[int]],
        streams: Sequence[JobCommands],
        tensors: set[str],
    ) -> None:
        self._cores = cores
        self._rounds = itertools.zip_longest(*blocks)
        self._streams = streams
        self._tensors = tensors
        self._made: list[deque[list[Command]]] = [deque() for _ in cores]

    def commands(self, position: int, job: int) -> Iterable[Command]:
        if not self._made[position]:
            self._make_round()
        return self._made[position].popleft()

    def _make_round(self) -> None:
        firsts: dict[object, tuple[int, Load]] = {}
        for position, job in enumerate(next(self._rounds)):
            if job is None:
                continue
            self._made[position].append(commands := list(self._streams[position](job)))
            step = 0
            for command in commands:
                if type(command) is Compute:
                    step += 1
                elif type(command) is Load and command.region.tensor in self._tensors:
                    key = step, command.region, command.offset
                    core, first = firsts.setdefault(key, (self._cores[position], command))
                    if first is not command:
                        command.multicast = first.multicast = first.multicast or Multicast(core)
                        command.multicast.cores += 1
