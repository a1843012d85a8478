"""The order of the ops, and which of them share the cores."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from tilespad.accel.cost.host import host_time
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.plan.mapping.ops import Op, rough_cost
from tilespad.sim.plan.planned import host_work
from tilespad.tiling.menu import core_counts

_READY_LOOKED_AT = 64
_LEAST_SAVING = 0.1  # of the shorter one's cycles, for two to run side by side


class Wave(NamedTuple):
    """Independent ops on cores of their own, after the host's ops and views that are then ready."""

    off_chip: list[Op]
    cores: dict[Op, range]


def waves_of(ops: Sequence[Op], hardware: Hardware, cores: int) -> list[Wave]:
    """List scheduling: the cores take the ready op that can start first, by rough estimates."""
    producers = {t.name: n for n, op in enumerate(ops) for t in op.group.lowering.outputs}
    followers: defaultdict[int, list[int]] = defaultdict(list)
    waits = [0] * len(ops)
    for number, op in enumerate(ops):
        for earlier in {producers[t.name] for t in op.group.inputs if t.name in producers}:
            followers[earlier].append(number)
            waits[number] += 1
    earliest = [0.0] * len(ops)
    ready: dict[bool, list[int]] = {False: [], True: []}  # by whether it runs on the cores
    for number, op in enumerate(ops):
        if not waits[number]:
            ready[bool(op.tilers)].append(number)

    def finish(number: int, cycle: float) -> None:
        for later in followers[number]:
            earliest[later] = max(earliest[later], cycle)
            waits[later] -= 1
            if not waits[later]:
                heapq.heappush(ready[bool(ops[later].tilers)], later)

    sharing, waves = _Sharing(hardware, cores), []
    host_free = cores_free = 0.0
    while any(ready.values()):
        waves.append(wave := Wave([], {}))
        while ready[False]:
            number = heapq.heappop(ready[False])
            wave.off_chip.append(ops[number])
            end = earliest[number]
            if cycles := host_time(host_work(ops[number].group), hardware).cycles:
                end = host_free = max(end, host_free) + cycles
            finish(number, end)
        seen = [heapq.heappop(ready[True]) for _ in range(min(len(ready[True]), _READY_LOOKED_AT))]
        start = max(cores_free, min((earliest[number] for number in seen), default=0))
        counts, cycles_taken = sharing.side_by_side([ops[n] for n in seen if earliest[n] <= start])
        cores_free, first = start + cycles_taken, 0
        for op, count in counts.items():
            wave.cores[op], first = range(first, first + count), first + count
        for number in seen:
            if ops[number] in counts:
                finish(number, cores_free)
            else:
                heapq.heappush(ready[True], number)
    return waves


class _Sharing:
    def __init__(self, hardware: Hardware, cores: int) -> None:
        self._cores = cores
        self._counts = [n for n in core_counts(hardware.cores) if n <= cores]
        self._cost = cache(lambda op, cores: rough_cost(op, hardware, cores))

    def side_by_side(self, ready: Sequence[Op]) -> tuple[dict[Op, int], float]:
        """The first op, and those that gain by running beside it: their cores, and the cycles."""
        if not ready:
            return {}, 0
        counts, cycles = {ready[0]: self._cores}, self._cost(ready[0], self._cores).cycles
        for op in ready[1 : 2 * self._cores - 1]:
            if len(counts) < self._cores:
                divided, together = self._divided([*counts, op])
                alone = self._cost(op, self._cores).cycles
                if together < cycles + alone - _LEAST_SAVING * min(cycles, alone):
                    counts, cycles = divided, together
        return counts, cycles

    def _divided(self, ops: Sequence[Op]) -> tuple[dict[Op, int], float]:
        """Cores go to the slowest op for as long as there are any."""
        counts = dict.fromkeys(ops, 1)
        while True:
            slowest = max(ops, key=lambda op: self._cost(op, counts[op]).cycles)
            more = next((n for n in self._counts if n > counts[slowest]), None)
            if not more or sum(counts.values()) - counts[slowest] + more > self._cores:
                break
            counts[slowest] = more
        costs = [self._cost(op, count) for op, count in counts.items()]
        ends = min(cost.cycles - max(cost.dram_cycles, cost.shared_cycles) for cost in costs)
        memory = max(sum(c.dram_cycles for c in costs), sum(c.shared_cycles for c in costs))
        return counts, max(memory + max(0, ends) * (memory > 0), *(cost.cycles for cost in costs))
