"""A large graph's shortlists, remembered from one run to the next, as for a sweep's points.

The scout works on a tiler that is built from its cache's key alone, so a run gets the same answer
whatever ran before it. That key leaves out the DRAM's speed, so the mapper searches again for an op
that it starves.
"""

from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any

from tilespad._support.recent import Recent
from tilespad.accel.spec.dram import nominal_gigabytes_per_second
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.narrowing import narrowed
from tilespad.sim.plan.mapping.effort import Scope
from tilespad.sim.plan.mapping.shortlist import Picks, Shortlister
from tilespad.tiling.menu import Menu
from tilespad.tiling.plan import steps_in
from tilespad.tiling.prices import Prices, Weights
from tilespad.tiling.tiler import Tiler

_KEYS = ("clock_mhz", "cores", "sram", "scratchpad", "vector", "dma", "memory", "l2", "host")
_BUSES_PER_FLAT_DRAM = 3
_SLOWDOWNS = (1, 8)  # of the DRAM, under each of which the tiles are ranked

_PICKS = Recent[Picks](2048)  # of some kilobytes each
_PRICES = Recent[list[Prices]](160)  # of about half a megabyte each


def forget_shortlists() -> None:
    """Frees their memory. No result changes."""
    for recent in (_PICKS, _PRICES):
        recent.clear()


def scouted(tiler: Tiler, weights: Weights, scope: Scope, *, on_chip: bool) -> list[Prices]:
    """The best mappings, on a fast DRAM or a slow one. Raises if nothing fits."""
    hardware = tiler.hardware
    if not weights.on_chip_pj:  # energy depends on nearly every key
        hardware = _scouting(hardware, any(layer.unit == "matrix" for layer in tiler.layers))
    key = hardware, _identity(tiler), weights, scope, on_chip

    def searched() -> list[Prices]:
        scout, slowdowns = tiler.on(hardware), (1,) if weights.on_chip_pj else _SLOWDOWNS
        shortlister = Shortlister(
            scout, Menu(scout), weights, scope, on_chip=on_chip, slowdowns=slowdowns
        )
        return shortlister.priced(_PICKS.get(key, shortlister.picks))

    return [prices.fed_by(tiler.hardware) for prices in _PRICES.get(key, searched)]


@lru_cache(maxsize=16)
def _scouting(hardware: Hardware, has_matrix: bool) -> Hardware:
    """Its DRAM has its usual speed, its shared SRAMs have no size, and launches are free."""
    memory, dma = hardware.memory, hardware.dma
    if memory.geometry:
        parts = memory.channels, memory.clock_ns, memory.geometry, memory.timing_clocks
        speed = nominal_gigabytes_per_second(*parts)
    else:
        buses = max(1, hardware.cores / _BUSES_PER_FLAT_DRAM)
        speed = buses * dma.bus_bytes * hardware.clock_mhz / 1e3
    launches = dict.fromkeys(("launch_cycles", "pass_cycles", "start_cycles"), 0)
    changes = {
        "memory": memory.model_copy(update={"gigabytes_per_second": speed}),
        "host": hardware.host.model_copy(update=launches),
        "sram": {
            name: sram.model_copy(update={"bytes": 1}) if sram.shared else sram
            for name, sram in hardware.sram.items()
        },
    }
    return narrowed(hardware, *_KEYS, *["matrix"] * has_matrix).model_copy(update=changes)


def _identity(tiler: Tiler) -> tuple[Any, ...]:
    """All that `Tiler.on` copies. A kernel's function counts by the programs that it gave."""
    layers = tuple(
        (type(layer), repr(_data(layer.pattern)), layer.schedule.model_dump_json())
        for layer in tiler.layers
    )
    bodies = [tiler.layout(tile)[1] for tile in (tiler.loops, [1] * len(tiler.loops))]
    steps = (s for body in (*bodies, *tiler.feeds.values()) for s, _ in steps_in(body, tiler.loops))
    return layers, tuple((s.program.instructions, s.program.outputs) for s in steps if s.program)


def _data(value: Any) -> Any:
    if is_dataclass(value):
        return [_data(getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, tuple):
        return type(value).__name__, *map(_data, value)
    return "code" if callable(value) else value
