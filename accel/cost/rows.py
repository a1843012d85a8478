"""What a transfer takes on a DRAM device when it is alone, row by row and remembered.

docs/model/memories.md gives the rules. Nothing here keeps a clock, so every core can share it.
"""

import math
from collections import defaultdict
from functools import cache, lru_cache, partial

from tilespad.accel.cost.banks import device_of
from tilespad.accel.cost.controller import Found, Parts, Served
from tilespad.accel.cost.transfers import Runs, run_starts
from tilespad.accel.cost.visits import burst_ranges, first_steps
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.narrowing import narrowed

_FEW = 8  # banks or channels; a transfer that takes more counts as spread over all
_PHASES = 8  # starts within a stripe that are told apart
_FAR_STRIPES = 4


class Walk:
    """Some runs, starting at one place in a stripe, in one direction."""

    def __init__(self, hardware: Hardware, writing: bool, runs: Runs, phase_bytes: int) -> None:
        device = device_of(hardware)
        assert device
        self.device, dma, timing = device, hardware.dma, device.timing
        self.burst_bytes = burst_bytes = device.geometry.burst_bytes
        counts, strides, run_bytes = runs
        starts = phase_bytes + run_starts(counts, strides)
        # Whole turns of the slots keep a backward walk above address 0.
        turn = device.slots * device.stripe_bursts
        origin = -(int(starts.min()) // (turn * burst_bytes)) * turn
        first, end = burst_ranges(starts + origin * burst_bytes, run_bytes, burst_bytes)
        self.bursts = int((end - first).sum())
        self._steps = steps = first_steps(device, first, end)
        self._scale = self.bursts / sum(step.bursts for step in steps)
        self._cycles: dict[Found, float] = {}

        own_cycles = (timing.cwl if writing else timing.cl) + device.burst_cycles
        latency_cycles = hardware.memory.latency_of(writing=writing)
        self.extra_latency_cycles = max(0, own_cycles - device.burst_cycles - latency_cycles)
        self._round_cycles = max(own_cycles + 2 * device.clock, latency_cycles)
        self._closing_cycles = own_cycles + timing.wr if writing else timing.rtp
        self.reopening_cycles = self._closing_cycles + timing.rp + timing.rcd
        request_bytes = min(run_bytes, dma.burst_beats * dma.bus_bytes)
        window = dma.outstanding_bursts * -(-request_bytes // burst_bytes)
        window = min(window, dma.read_descriptors * -(-self.bursts // len(first)))
        self._window = 2**62 if writing else window  # the controller answers a write at once
        rate = min(dma.bus_bytes, hardware.dram_bytes_per_cycle)
        self.lead_cycles = max(0, dma.outstanding_bursts * request_bytes / rate - latency_cycles)

        # For the machine to keep track of open rows: each stripe, and in how many lanes.
        is_short = self._scale == 1 and len(steps) <= max(device.slots, _FEW)
        base = origin // device.stripe_bursts
        self.stripes = [(step.stripe - base, len(step.visits)) for step in steps] * is_short
        self.visits = sum(len(step.visits) for step in steps)
        self.last_stripe = int(end[-1] - 1) // device.stripe_bursts - base
        self._count_loads(origin + phase_bytes // burst_bytes)
        self.stride_bytes = next(
            (abs(s) for n, s in zip(counts[::-1], strides[::-1], strict=True) if n > 1), 0
        )

    def _count_loads(self, origin: int) -> None:
        device, timing, scale = self.device, self.device.timing, self._scale
        rows: dict[int, int] = {}
        banks: dict[int, int] = {}
        activates, bank_cycles = 0, 0.0
        for stripe, _, visits in self._steps:
            for bank, bursts, address in visits:
                cycles = bursts * device.in_group_cycles
                if rows.get(bank) != stripe:
                    rows[bank], activates = stripe, activates + 1
                    cycles += timing.rcd + self._closing_cycles - device.in_group_cycles
                    cycles = max(cycles, timing.ras) + timing.rp
                bank_cycles += cycles
                banks.setdefault(bank, address - origin)
        per_channel = device.banks // device.channels
        channels = {bank // per_channel: address for bank, address in banks.items()}
        ranks = {bank * device.geometry.ranks // per_channel for bank in banks}
        self._banks_per_channel = len(banks) / len(channels)
        self.activates = round(activates * scale)
        self.activating_cycles = (
            self.activates * device.activate_cycles * len(channels) / len(ranks)
        )
        self.bank_cycles = bank_cycles * scale
        # An address in each of its channels and its banks, from its own, if it dwells on a few.
        self.dwellings = tuple(
            tuple(some.values()) if len(some) < min(_FEW + 1, total, activates) else ()
            for some, total in ((channels, device.channels), (banks, device.banks))
        )
        # It keeps coming back to a few banks for other rows, and they are what it waits for.
        self.is_conflicting = (
            activates >= 2 * len(banks)
            and 4 * len(banks) <= device.banks
            and 2 * self.bank_cycles / len(banks) > self.cycles("closed")
            and self.cycles("closed") > 1.25 * self.cycles("open")
        )

    def cycles(self, found: Found) -> float:
        """From its first request to its last, and that one's burst. "open" is without any miss."""
        if found not in self._cycles:
            ends, steps = self._step_ends(found), self._steps
            cycles, half = ends[-1], len(steps) // 2
            if self._scale > 1:  # the rest goes at the pace of the second half
                later = sum(step.bursts for step in steps[half:])
                pace = (cycles - (ends[half - 1] if half else 0)) / later
                cycles += pace * self.bursts * (1 - 1 / self._scale)
            self._cycles[found] = cycles + self.device.burst_cycles
        return self._cycles[found]

    def _queue_depth(self) -> int:
        """The channel's queue holds what the queues of the banks in use have no room for."""
        geometry, bursts = self.device.geometry, self.bursts / self._scale / self.visits
        left_over = max(0, bursts - geometry.bank_queue_bursts)
        banks = min(self._banks_per_channel, max(1, geometry.queue_bursts / (left_over + 1e-9)))
        depth = geometry.queue_bursts + round(banks * geometry.bank_queue_bursts)
        return depth * self.device.spread_channels

    def _step_ends(self, found: Found) -> list[float]:
        """When each step's last burst is served, if none was served later before."""
        device, window, round_cycles = self.device, self._window, self._round_cycles
        depth = self._queue_depth()
        per_queue = device.banks // device.channels * device.spread_channels
        parts, stream = Parts(device, found, self._closing_cycles), Served()
        queues: defaultdict[int, Served] = defaultdict(Served)
        asked, ends = 0.0, [0.0]
        for step in self._steps:
            queue, bursts = queues[step.visits[0].bank // per_queue], step.bursts
            asked = max(asked, stream.ahead(window) + round_cycles, queue.ahead(depth))
            first, last, opening = parts.serve(step, asked)
            rounds, rest = divmod(bursts - 1, window)
            pace = min(device.in_group_cycles, (last - first) / max(1, bursts - 1))
            head = max(first + rest * pace, stream.ahead(window - rest) + round_cycles)
            head += rounds * max(round_cycles, window * pace)
            # A narrow window meets the rows of the other lanes one after another.
            last = max(last, head + opening * min(1, device.granule_bursts / window))
            stream.add(bursts, first, last)
            queue.add(bursts, first, last)
            asked += (bursts - 1) * device.request_cycles / device.spread_channels
            asked = max(asked, stream.ahead(window + 1) + round_cycles, queue.ahead(depth + 1))
            ends.append(max(ends[-1], last))
        return ends[1:]


class Walks:
    """Those of some runs in one direction, from wherever they start. Like starts share one."""

    def __init__(self, hardware: Hardware, writing: bool, runs: Runs) -> None:
        device = device_of(hardware)
        assert device
        counts, strides, run_bytes = runs
        burst_bytes = device.geometry.burst_bytes
        self._stripe_bytes = device.stripe_bursts * burst_bytes
        moving = [(n, abs(stride)) for n, stride in zip(counts, strides, strict=True) if n > 1]
        # Within this, a start only decides whether runs reach into one more burst.
        self._word_bytes = math.gcd(burst_bytes, *(stride for _, stride in moving))
        self._straddling_bytes = self._word_bytes - (run_bytes - 1) % self._word_bytes
        reach_bytes = run_bytes + sum((n - 1) * stride for n, stride in moving)
        self._step_bytes = -(-device.stripe_bursts // _PHASES) * burst_bytes
        # Over many stripes, a start matters only if it makes every run cross into the next.
        self._first_apart_bytes = 0
        if reach_bytes >= _FAR_STRIPES * self._stripe_bytes:
            is_in_step = moving and not any(stride % self._stripe_bytes for _, stride in moving)
            self._first_apart_bytes = self._stripe_bytes - (run_bytes - 1 if is_in_step else 0)
        self._get = cache(partial(Walk, hardware, writing, runs))

    def at(self, address_bytes: int) -> tuple[int, Walk]:
        """The stripe in which it starts, and the walk."""
        stripe, phase = divmod(address_bytes, self._stripe_bytes)
        straddles = phase % self._word_bytes >= self._straddling_bytes
        phase = 0 if phase < self._first_apart_bytes else phase - phase % self._step_bytes
        return stripe, self._get(phase + straddles * (self._word_bytes - 1))


_shared_walks = lru_cache(maxsize=2048)(Walks)


def walks_of(hardware: Hardware, writing: bool, runs: Runs) -> Walks:
    """Systems that differ only beyond the DMA share them."""
    return _shared_walks(dram_path(hardware), writing, runs)


def dram_path(hardware: Hardware) -> Hardware:
    """All that a walk depends on."""
    return narrowed(hardware, "clock_mhz", "dma", "memory")
