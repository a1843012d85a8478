"""How transfers slow each other in a DRAM device, apart from sharing its bandwidth."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tilespad.accel.cost.banks import Device
from tilespad.accel.machine.dram import Access

_WAITED_SHARE = 0.5  # of a rival's turn, which an arrival finds half done on average
_Places = Sequence[Sequence[int]]  # for each transfer; one without any is spread over all


@dataclass(slots=True)
class Demand:
    """What a transfer keeps busy at full speed, in channels and in banks."""

    alone: float
    among_others: float
    in_turns: float
    banks: float
    writing: bool
    dwells: bool
    places: tuple[Sequence[int], Sequence[int]]

    def __init__(self, access: Access, cycles: float, writing: bool) -> None:
        walk, device, rate = access.walk, access.walk.device, access.share / cycles
        moving = walk.bursts * device.burst_cycles
        banks = moving + (walk.bank_cycles - moving) * access.missed
        alone = max(moving, walk.activating_cycles * access.missed)
        among_others = in_turns = max(alone, moving + walk.bursts * device.meeting_cycles)
        if writing:  # reads wait for a batch of writes, which goes at its own pace
            own = min((access.cycles - access.opening_cycles) / access.share, banks)
            in_turns = max(among_others, own) + walk.bursts * device.turn_cycles
        self.alone = min(rate * alone, device.channels)  # its own time allows for all that
        self.among_others, self.in_turns = rate * among_others, rate * in_turns
        self.banks, self.writing, self.dwells = rate * banks, writing, any(walk.dwellings)
        self.places = (), ()
        if self.dwells and device.geometry.hashed:
            self.places = walk.dwellings[0], walk.dwellings[1]  # only their number counts
        elif self.dwells:
            channels, own_banks = (
                [device.bank_of(max(0, access.address + offset)) for offset in some]
                for some in walk.dwellings
            )
            self.places = [n * device.channels // device.banks for n in channels], own_banks


def speeds_of(device: Device, demands: Sequence[Demand], channels: Sequence[float]) -> list[float]:
    """`channels` has what each takes of them. A rival at the same part is waited for, and no part
    does more than it can."""
    in_channels, in_banks = zip(*(demand.places for demand in demands), strict=True)
    kinds = [(in_banks, [demand.banks for demand in demands], device.banks, 1.0)]
    if device.channels > 1:
        # Only a transfer that stays in a channel for a whole row queues there.
        sticks = _WAITED_SHARE * (1 - 1 / device.channels) * (device.spread_channels == 1)
        kinds.append((in_channels, list(channels), device.channels, sticks))
    meeting = _met_by_chance if device.geometry.hashed else _met
    slowness = [1.0] * len(demands)
    for places, loads, count, sticks in kinds:
        present = [min(1, load) for load in loads]
        for n, all_there in enumerate(meeting(places, present, count) if sticks else ()):
            rivals = all_there - present[n] / (len(places[n]) or count)
            slowness[n] += sticks * present[n] * rivals
    for places, loads, count, _ in kinds:
        if any(places):
            met = meeting(
                places, [load / slow for load, slow in zip(loads, slowness, strict=True)], count
            )
            slowness = [slow * max(1, busy) for slow, busy in zip(slowness, met, strict=True)]
    return [1 / slow for slow in slowness]


def _met(places: _Places, loads: Sequence[float], count: int) -> list[float]:
    """The load on the parts that each uses, its own included."""
    spread, on = 0.0, defaultdict[int, float](float)
    for some, load in zip(places, loads, strict=True):
        if not some:
            spread += load / count
        for place in some:
            on[place] += load / len(some)
    mean = sum(loads) / count
    return [
        spread + sum(map(on.__getitem__, some)) / len(some) if some else mean for some in places
    ]


def _met_by_chance(places: _Places, loads: Sequence[float], count: int) -> list[float]:
    """The same under a hash, where each rival is as likely to be at one part as at another."""
    mean = sum(loads) / count
    return [
        mean + load * (1 / len(some) - 1 / count) if some else mean
        for some, load in zip(places, loads, strict=True)
    ]
