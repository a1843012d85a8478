"""How far the mapper goes. With few ops to share the estimates' errors out over, it tries more."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilespad.sim.graph.copies import is_movement
from tilespad.sim.graph.groups import Group

_FEW_OPS = 6
_FOR_SMALL_OPS = 500  # tiles


class Scope(NamedTuple):
    """Of the search for a shortlist."""

    tiles: int  # in the coarse grid, on which most mappings are priced
    fine_tiles: int  # in the grid for the usual mappings alone
    rounds: int  # of moves to neighbouring tiles
    kept: int  # of each kind: with buffers of about one size, one buffering, and one core or more
    hopeless: float  # times the cost of a mapping that is no larger
    worst: float = math.inf  # times the cost of the best of any size
    most_cuts: float = math.inf  # times as many tiles as with the largest that fit
    largest: int = 0  # of the fine grid's tiles are priced like the coarse one's
    most_usual: float = math.inf  # of its others, evenly spread, for each of the first few cores
    short_sum: int = 0  # one of up to so many terms is cut only for lack of room
    # If not, fewer cores get the tiles that suit them all, and single buffers only the largest.
    is_wide: bool = True

    def coarse(self) -> "Scope":
        """For an op that is not worth more."""
        return self._replace(fine_tiles=min(self.fine_tiles, _FOR_SMALL_OPS), rounds=0)


class Effort(NamedTuple):
    """For one op."""

    scope: Scope
    least_bytes: int  # of its tensors, for it to get more than the coarse grid
    simulations: int
    steps: int  # of all simulations together
    worth: float  # an estimate is simulated if it is below this much of the best so far
    refinements: int  # rounds of simulations among the tiles near the best

    @property
    def is_careful(self) -> bool:
        """Whether there is time to simulate whole plans beside each other."""
        return self.refinements > 0


_NARROW = Scope(
    tiles=150,
    fine_tiles=16_000,
    rounds=1,
    kept=1,
    hopeless=1.1,
    worst=1.6,
    most_cuts=16,
    largest=120,
    most_usual=500,
    short_sum=32,
    is_wide=False,
)
_WIDE, _WIDEST = (Scope(tiles, 16 * tiles, 2, kept=4, hopeless=1.5) for tiles in (800, 1500))
QUICK = Effort(_NARROW, 2**16, simulations=12, steps=3000, worth=0.985, refinements=0)
CAREFUL = Effort(_WIDE, 2**15, simulations=12, steps=6000, worth=1.08, refinements=1)
THOROUGH = Effort(_WIDEST, 2**14, simulations=40, steps=12_000, worth=1.2, refinements=2)


def for_pins(effort: Effort) -> Scope:
    """A pin may ask for what a narrow search leaves out."""
    return effort.scope if effort.is_careful else _WIDE._replace(tiles=500, fine_tiles=8000)


def effort_for(groups: Sequence[Group]) -> Effort:
    """Movements may yet disappear, and the op that is left should be mapped as it is alone."""
    running = [group for group in groups if group.placement == "accelerator"]
    if len(running) > _FEW_OPS:
        return QUICK
    return CAREFUL if sum(not is_movement(group) for group in running) > 1 else THOROUGH
