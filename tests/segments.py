"""Hand-made segments, on the chip that docs/model/memories.md works its cases on.

A tile is 3,200 bytes, or 100 beats. Alone, its transfer takes 10 cycles of set-up, the memory's
latency, the beats, and 2 cycles of pipeline.
"""

import copy
import math

import numpy as np

from tilespad.accel.isa.commands import Block, Buffer, Load, Region, Store, VectorKernel, View
from tilespad.accel.isa.program import Instruction, program_of
from tilespad.accel.isa.stages import CoreStage, Fetch, Home, HostStage, HostWork, Segment
from tilespad.accel.machine.simulation import simulate
from tilespad.accel.spec.presets import resolve_hardware

TILE, TILE_BYTES = 1600, 3200
DRAM_CYCLES, GLOBAL_CYCLES, OWN_CYCLES = (10 + latency + 100 + 2 for latency in (50, 5, 1))
ELEMENTS = 8192  # of every tensor
X = (np.arange(ELEMENTS) % 2039 - 1000).astype(np.float16)
A, B = (Buffer(name, "own", n * TILE_BYTES, TILE_BYTES) for n, name in enumerate("ab"))
REGIONS = {name: Region(name, "float16", (TILE,), (1,), TILE, packed=False) for name in "xyzt"}


class Dram(dict):
    """Flat arrays by name, as the values behind a run."""

    def tensors_of(self, stage):
        return self

    def wrote_on_chip(self, tensor, first, elements):
        pass

    def finish(self, op):
        pass


def chip(shared=(), dma=(), dram_bytes_per_cycle=32, copy_cycles_per_byte=0.25):
    unflushed = {"flush_cycles_per_line": 0, "invalidate_cycles_per_line": 0}
    big = {"shared": True, "bytes": 2**16, "bytes_per_cycle": 32, "latency_cycles": 5}
    return resolve_hardware(
        {
            "cores": 4,
            "sram": {"own": {"bytes": 2**16}, "global": big | dict(shared)},
            "vector": {"format": "float16"},
            "dma": {"setup_cycles": 10, "outstanding_bursts": 64, **unflushed, **dict(dma)},
            "memory": {"gigabytes_per_second": dram_bytes_per_cycle, "latency_cycles": 50},
            "host": {
                "launch_cycles": 20,
                "descriptor_cycles": 1,
                "copy_cycles_per_byte": copy_cycles_per_byte,
            },
        }
    )


def home(end=TILE, *, first=0, core=None, address=2 * TILE_BYTES, is_copy=False):
    """In the shared SRAM, or in a core's own."""
    buffer = Buffer("home", "global" if core is None else "own", address, 2 * (end - first))
    return Home(buffer, "float16", first, end, core, is_copy)


def block(buffer=A):
    return Block(buffer, (TILE,), "float16", TILE)


def load(tensor, tile=0, buffer=A):
    return Load(REGIONS[tensor], tile * TILE, block(buffer))


def store(tensor, tile=0, buffer=A):
    return Store(REGIONS[tensor], tile * TILE, block(buffer))


def in_place(tensor, held):
    return Block(held.buffer, (TILE,), "float16", TILE, REGIONS[tensor])


def unary(primitive):
    """A kernel of one instruction."""
    steps = [Instruction("input", "float16", (), "0"), Instruction(primitive, "float16", (0,))]
    views = (View((TILE,), (1,)),)
    return VectorKernel(program_of(steps, [1]), (TILE,), (), 0, TILE, views, views)


def on_cores(jobs, **fields):
    """A stage with one job, a list of commands, for each core. Its buffers may stay unused."""
    loads, stores = (
        [command.region for job in jobs for command in job if type(command) is kind]
        for kind in (Load, Store)
    )
    defaults = {
        "cores": range(len(jobs)),
        "buffers": (A, B),
        "resident": () if "buffers" in fields else (A, B),
        "reads": tuple({region.tensor for region in loads}),
        "writes": tuple({region.tensor for region in stores}),
        "tensor_elements": dict.fromkeys(REGIONS, ELEMENTS),
        "stored_elements": sum(math.prod(region.shape) for region in stores),
    }

    def commands(job):  # afresh, since a run marks the loads that it multicasts
        return map(copy.copy, jobs[job])

    return CoreStage(jobs=len(jobs), commands=lambda: commands, **defaults | fields)


def fetch(*homes, op=0):
    return Fetch(op=op, reads=("x",), homes={"x": homes})


def on_host(kind, cycles=0, **fields):
    """Work that does not touch the DRAM. A launch takes 20 cycles."""
    work = HostWork(launches=1) if kind == "launch" else HostWork(cycles, descriptors=cycles)
    return HostStage(kind=kind, work=work, **fields)


def measure(stages, hardware=None, filled=()):
    ops = 1 + max(stage.op for stage in stages)
    return simulate(hardware or chip(), Segment(stages, ops, filled=filled))


def with_values(stages, hardware=None):
    """The measurement, whose cycles must not depend on the values, and what the DRAM holds."""
    dram = Dram({name: np.zeros_like(X) for name in REGIONS}, x=X.copy())
    ops = 1 + max(stage.op for stage in stages)
    measurement = simulate(hardware or chip(), Segment(stages, ops), dram)
    assert measurement.tallies == measure(stages, hardware).tallies
    return measurement, dram


def ends(measurement):
    """The cycle at which each op ended."""
    return [times.end for times in measurement.times]
