"""What is known about one op when its cause is sought, and what is found."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tilespad.accel.counters.meters import Tally
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.plan.planned import PlannedOp
from tilespad.sim.run.levers import HardwareLevers, Lever

_LEAST_GAIN = 1.05


class Finding(NamedTuple):
    """Levers that the run cannot take are None. The likeliest come first."""

    what: str
    why: str
    levers: list[Lever | None]


@dataclass
class Evidence:
    """`unit` is the op's bottleneck."""

    op: PlannedOp
    tally: Tally
    unit: str
    hardware: Hardware
    hardware_levers: HardwareLevers
    schedule_levers: Mapping[str, Lever]

    @property
    def cores(self) -> int:
        """How many it was given."""
        return sum(name.startswith("core") and name.endswith(".dma") for name in self.tally.working)

    @cached_property
    def dma_share(self) -> float:
        """The busiest core's, of all the DMAs' work."""
        cycles = [n for name, n in self.tally.working.items() if name.endswith(".dma")]
        return max(cycles) / sum(cycles) if any(cycles) else 1 / self.cores

    @property
    def steps_per_core(self) -> float:
        """With only one, nothing can overlap."""
        return sum(plan.steps for plan in self.op.plans) / self.cores

    def on_chip(self, *names: str) -> list[Lever | None]:
        """Changes to the hardware."""
        return list(map(self.hardware_levers.get, names))

    def in_schedule(self, *names: str) -> list[Lever | None]:
        """Changes to the schedule."""
        return list(map(self.schedule_levers.get, names))

    def by_gain(
        self, levers: Iterable[Lever | None], cycles_on: Callable[[Hardware], float]
    ) -> list[Lever | None]:
        """Those under which the same work costs less, the best first."""
        now = cycles_on(self.hardware)
        priced = [
            (cycles_on(lever.hardware), lever) for lever in levers if lever and lever.hardware
        ]
        priced.sort(key=lambda pair: pair[0])
        return [lever for cycles, lever in priced if cycles * _LEAST_GAIN <= now]
