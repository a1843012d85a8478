"""Patterns whose searches are sure to go alike, though their ops differ."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

from tilespad.accel.cost.transfers import transfers_for
from tilespad.accel.isa.dtypes import BITS
from tilespad.tiling.likeness import likeness
from tilespad.tiling.operands import Operand
from tilespad.tiling.plan import Plan
from tilespad.tiling.tiler import Tiler


def search_likeness(tiler: Tiler, fit: Plan, l2_hit_shares: Mapping[str, float]) -> Hashable:
    """Equal for tilers on one hardware with the same candidates, bounds and cycles.

    The plan of "fit" tells that only where all tiles have one layout. Others are like no other.
    """
    if tiler.pattern.kind not in ("elementwise", "movement"):
        return object()
    operands = tuple(_as_moved(operand, tiler) for operand in fit.operands)
    names = [operand.name for operand in operands]
    return (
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
