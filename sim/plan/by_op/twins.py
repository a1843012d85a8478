"""Patterns whose searches are sure to go alike, though their ops or their systems differ."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

from tilespad._support.recent import Recent
from tilespad.accel.cost.transfers import transfers_for
from tilespad.accel.isa.dtypes import BITS
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.narrowing import narrowed
from tilespad.tiling.likeness import likeness
from tilespad.tiling.operands import Operand
from tilespad.tiling.plan import Choice, Plan
from tilespad.tiling.tiler import Tiler

_UNSEEN = ("matrix", "technology_nm", "energy", "area", "scaling")
_SEEN = tuple(key for key in Hardware.model_fields if key not in _UNSEEN)
_FINISHED = Recent[dict[Choice, int]](512)  # of up to 50 KB each


def shared_cycles(tiler: Tiler, fit: Plan, l2_hit_shares: Mapping[str, float]) -> dict[Choice, int]:
    """The candidates of a like search that has ended, in any run; or else a place to leave them."""
    # The plan of "fit" stands for the others only where all tiles have one layout.
    if tiler.pattern.kind not in ("elementwise", "movement"):
        return {}
    return _FINISHED.get(_likeness(tiler, fit, l2_hit_shares), dict)


def forget_searches() -> None:
    """The next ones are made anew, with the same results."""
    _FINISHED.clear()


def _likeness(tiler: Tiler, fit: Plan, l2_hit_shares: Mapping[str, float]) -> Hashable:
    operands = tuple(_as_moved(operand, tiler) for operand in fit.operands)
    names = [operand.name for operand in operands]
    return (
        narrowed(tiler.hardware, *_SEEN),
        likeness(replace(fit, operands=operands), names),
        (type(tiler).__name__, tiler.whole, repr(tiler.schedule)),
        tuple(map(l2_hit_shares.get, names)),
    )


def _as_moved(operand: Operand, tiler: Tiler) -> Operand:
    """A DMA on a flat DRAM sees how tiles are aligned, but not what else their tensor holds."""
    tensor, axes, offset, _, gather = access = operand.access
    if tiler.hardware.memory.geometry or operand.interface != "dma" or gather or not axes:
        return operand
    period_bits = 8 * transfers_for(tiler.hardware).period_bytes
    access = access._replace(
        tensor=tensor._replace(shape=()),
        axes=tuple(
            a if a.window or tiler.loops[a.loop] > 1 else a._replace(stride=0) for a in axes
        ),
        offset=offset * BITS[tensor.dtype] % period_bits,
    )
    return replace(operand, access=access)
