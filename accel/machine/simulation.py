"""The SimPy machine: it starts each stage of a segment once those that it waits for have ended."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from tilespad._support.errors import InvariantError
from tilespad.accel.cost.banks import device_of
from tilespad.accel.counters.meters import Measurement, Tally
from tilespad.accel.isa.stages import CoreStage, Fetch, HostStage, Segment, Stage
from tilespad.accel.machine.agenda import STAGES_END, Agenda, Alarm
from tilespad.accel.machine.arbiter import Arbiter
from tilespad.accel.machine.caches import CoherentPorts
from tilespad.accel.machine.checks import close_books
from tilespad.accel.machine.chip import Chip, Dram
from tilespad.accel.machine.clock import Clock
from tilespad.accel.machine.core import Core
from tilespad.accel.machine.episodes import Episodes
from tilespad.accel.machine.forward import FastForward
from tilespad.accel.machine.host import Host
from tilespad.accel.machine.ledger import Ledger
from tilespad.accel.machine.open_rows import open_rows_of
from tilespad.accel.machine.order import Order
from tilespad.accel.machine.unit import Run
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.values.tape import Tape

_TURNS_BETWEEN_REPORTS = 32
_LEAST_STEPS_TO_SKIP = 64  # in a stage; with fewer, there is too little to gain from looking


def simulate(
    hardware: Hardware,
    segment: Segment,
    dram: Dram | None = None,
    *,
    tape: Tape | None = None,
    trace: bool = False,
    fast_forward: bool = True,
    progress: Callable[[float], None] | None = None,
) -> Measurement:
    """Run a segment. Without `dram` no bytes move, and the cycles are the same.

    So they are with `fast_forward`, which a run with values or a trace does without.
    """
    measurement = Measurement([Tally() for _ in range(segment.ops)], slices=[] if trace else None)
    run = Run(Agenda(), hardware, measurement)
    if device := device_of(hardware):
        run.open_rows = open_rows_of(device)
    skips = fast_forward and not (dram or trace)
    machine = _Machine(run, segment, dram, tape or Tape(), skips, progress)
    with np.errstate(all="ignore"):
        machine.run()
    return measurement


class _Machine:
    def __init__(
        self,
        run: Run,
        segment: Segment,
        dram: Dram | None,
        tape: Tape,
        fast_forward: bool,
        progress: Callable[[float], None] | None,
    ) -> None:
        hardware, stages = run.hardware, segment.stages
        self._run = run
        self._dram = dram
        # Only the arbiter knows of homes, and of a host that copies while the cores run.
        shares_memory = any(
            segment.ops > 1 and stage.work.copied_bytes
            if isinstance(stage, HostStage)
            else stage.homes
            for stage in stages
        )
        arbiter = Arbiter(run.env, hardware)
        self._host = host = Host(run, arbiter if shares_memory else None, stages)
        self._order = Order(stages, host.needless)
        self._clock = Clock(run)
        self._ledger = Ledger(run, segment, None if dram is None else tape)
        self._coherent = CoherentPorts(hardware, segment.l2_hit_shares)
        values = (dram, self._ledger.srams) if dram and self._ledger.srams else None
        self._chip = chip = Chip(run, host, arbiter, self._coherent, values, self._end_soon)
        self._episodes = None
        on_cores = [stage for stage in stages if isinstance(stage, CoreStage)]
        self._forward = None
        if fast_forward and any(stage.steps >= _LEAST_STEPS_TO_SKIP for stage in on_cores):
            self._forward = chip.watcher = FastForward(run, chip, host)
        if fast_forward and segment.ops > 1:
            self._episodes = Episodes(run, stages, self._order, chip, host, self._end_soon)
        self._fetched: defaultdict[int, Tally] = defaultdict(Tally)
        self._stages_left = Counter(stage.op for stage in stages)
        self._progress = progress
        self._steps = sum(stage.steps for stage in on_cores)
        self._ended_steps = self._turns = 0
        if progress:
            chip.watcher = self

    def run(self) -> None:
        self._start_after(None)
        self._run.env.run()
        if self._stages_left.total():  # SimPy returns silently from a deadlock
            stuck = [issuer.blocked() for issuer in self._chip.at_work()]
            raise InvariantError("deadlock: " + ("; ".join(stuck) or "stages wait in a circle"))
        measurement = self._run.measurement
        measurement.tallies[0].events.update(self._coherent.events)
        measurement.times = [self._clock.times_of(op) for op in range(len(measurement.tallies))]
        close_books(self._run, self._fetched, self._clock.now)
        vars(self).clear()  # its parts refer back to it

    def restart(self) -> None:
        """With `turned`, it watches the chip to report progress."""
        if self._forward:
            self._forward.restart()

    def turned(self, loop: int, index: int, turns_left: int) -> None:
        if self._forward:
            self._forward.turned(loop, index, turns_left)
        self._turns += 1
        if not self._turns % _TURNS_BETWEEN_REPORTS:
            self._report()

    def _report(self) -> None:
        if self._progress and self._steps:
            steps = self._ended_steps
            for stage, running in self._chip.running.items():
                if isinstance(stage, CoreStage):
                    cores = (core for core in running.issuers if isinstance(core, Core))
                    steps += min(stage.steps, sum(core.steps for core in cores))
            self._progress(steps / self._steps)

    def _start_after(self, ended: Stage | None) -> None:
        starts = []
        for ready in self._order.after(ended):
            position, stage, _ = ready
            if not isinstance(stage, HostStage):
                self._clock.enter(stage)
                self._ledger.enter(stage)
                starts.append(ready)
            elif stage in self._host.needless:
                self._clock.enter(stage)
                self._end(stage)
            else:
                self._host.offer(position, stage)
        if isinstance(ended, HostStage) and any(one.cause == "launch" for one in starts):
            self._host.awaited(ended)
        if self._episodes:
            self._episodes.start(starts, ended)
        else:
            for _, stage, cause in starts:
                self._chip.start(stage, cause)
        if taken := self._host.take(self._end_soon):
            self._clock.enter(taken)

    def _end_soon(self, stage: Stage) -> None:
        """After all else in this cycle, so that no unit is dismantled in mid-step."""

        def end(_: Alarm) -> None:
            self._end(stage)
            self._start_after(stage)

        self._run.env.schedule(Alarm(end), STAGES_END, 0)

    def _end(self, stage: Stage) -> None:
        self._clock.leave(stage)
        if not isinstance(stage, HostStage):
            tallies = self._fetched if isinstance(stage, Fetch) else self._run.measurement.tallies
            tallies[stage.op].add((self._episodes or self._chip).end(stage))
            self._ledger.leave(stage)
        if isinstance(stage, CoreStage):
            self._ended_steps += stage.steps
            self._report()
        self._stages_left[stage.op] -= 1
        if self._dram and not self._stages_left[stage.op]:
            self._dram.finish(stage.op)
