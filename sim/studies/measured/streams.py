"""Streams of transfers on a DRAM device, as DRAMsim3 timed them, on the same machine as `run`."""

import re
from collections.abc import Sequence
from functools import lru_cache

from tilespad._support.errors import TilespadError, quoted
from tilespad.accel.counters.energy import energy_pj
from tilespad.accel.counters.meters import Tally
from tilespad.accel.isa.stages import Segment
from tilespad.accel.machine.simulation import simulate
from tilespad.accel.spec.dram import FLAT
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.presets import resolve_hardware
from tilespad.sim.studies.measured.cases import Bench, Case, Kind, Prediction
from tilespad.sim.studies.measured.replay import transfer_stage
from tilespad.sim.studies.measured.sheet import Cells, Sheet
from tilespad.sim.studies.measured.table import Transfer

CYCLES_PER_CLOCK = 4  # so that the DMAs never hold the device back
_MOST_STREAMS = 64
_MOST_RUNS, _MOST_BYTES, _ADDRESSES = 2**20, 2**26, 2**48
_STREAM = re.compile(r"([rw])" + r":(\d{1,15})" * 4)


@lru_cache(maxsize=64)
def bench(device: str, outstanding: int, own: Hardware | None = None) -> Hardware:
    """A core for each stream, whose DMA asks for one of the device's bursts at a time.

    With `own`, the device is as that hardware describes it.
    """
    memory = (own or resolve_hardware({"memory": {"device": device}})).memory
    assert memory.geometry
    assert memory.clock_ns
    gaps = ("read_descriptor_gap", "write_descriptor_gap", "write_burst_gap", "realign")
    dma = {"bus_bytes": memory.geometry.burst_bytes, "burst_beats": 1, "read_descriptors": 4096}
    dma |= {"outstanding_bursts": outstanding, "pipeline_cycles": 1, "address_interval_cycles": 1}
    return resolve_hardware(
        {
            "base": "axi-dma",
            "cores": _MOST_STREAMS,
            "clock_mhz": 1000 * CYCLES_PER_CLOCK / memory.clock_ns,
            "scratchpad": {"count": 1, "bytes": 2**40},
            "dma": dma | {f"{gap}_cycles": 0 for gap in gaps},
            "memory": memory.model_dump() | {"latency_cycles": 1, "write_latency_cycles": 1},
            "energy": {"dram_pj_per_byte": 0},
        }
    )


def replayed(streams: Sequence[Transfer], hardware: Hardware) -> Tally:
    """All start together, on a device with no row open."""
    stages = [transfer_stage(stream, hardware, core) for core, stream in enumerate(streams)]
    return simulate(hardware, Segment(stages)).total


def _streams(text: str) -> tuple[Transfer, ...]:
    streams = []
    for part in filter(None, "".join(text.lower().split()).split(";")):
        if not (match := _STREAM.fullmatch(part)):
            raise TilespadError(
                f"{quoted(part)} should be direction:base:rows:row_bytes:stride, such as "
                "R:0:16:64:4096, with ; between streams"
            )
        base, rows, row_bytes, stride = map(int, match.groups()[1:])
        if not (0 < rows <= _MOST_RUNS and 0 < rows * row_bytes <= _MOST_BYTES):
            raise TilespadError(
                f"{quoted(part)} should move from 1 to {_MOST_BYTES:,} bytes, in up to "
                f"{_MOST_RUNS:,} rows; measure a shorter one"
            )
        if base + rows * stride > _ADDRESSES:
            raise TilespadError(f"{quoted(part)} reaches past 48 bits of address; mend its stride")
        streams.append(Transfer(match[1] == "w", base, rows, row_bytes, stride))
    if not 0 < len(streams) <= _MOST_STREAMS:
        raise TilespadError(f"should hold from 1 to {_MOST_STREAMS} streams, with ; between them")
    return tuple(streams)


def _case(cells: Cells, named: Hardware | None) -> Case:
    device = named.memory.device if named else FLAT
    if cells.has("device") or device == FLAT:
        device = cells.choice("device", "ddr4", "lpddr4", "hbm2")
    own = named if named and named.memory.device == device else None
    note = f"run on the stock {device}, which the hardware lacks" if named and not own else ""
    streams, outstanding = cells.parsed("streams", _streams), cells.number("outstanding", most=4096)

    def predict() -> Prediction:
        hardware = bench(device, outstanding, own)
        tally = replayed(streams, hardware)
        details = {
            "predicted_activates": tally.events["dram_activates"],
            "predicted_energy_pj": energy_pj(tally, hardware)["dram"],
        }
        return Prediction(tally.cycles.total() / CYCLES_PER_CLOCK, note, details)

    group = f"{device}, {'one stream' if len(streams) == 1 else 'several streams'}"
    clocks = cells.number("total_clocks", most=2**53)
    return Case(cells.id, group, (streams, outstanding), clocks, "clocks", predict)


def _cases(sheet: Sheet, named: Bench | None) -> list[Case]:
    return sheet.each(lambda cells: _case(cells, named.hardware if named else None))


KIND = Kind(frozenset({"streams", "total_clocks"}), _cases)
