"""Conversion between the layouts of image tensors."""

from dataclasses import replace

import numpy as np

from tilespad._support.errors import TilespadError
from tilespad._support.schema import Count
from tilespad.accel.isa.dtypes import ALL, Array, Shape
from tilespad.ops.language.definition import operator
from tilespad.ops.language.patterns import Lowering, Tensor, each_loop, output
from tilespad.ops.library.layouts import AXES, C0, Layout, check_layout
from tilespad.ops.library.strided import Part, copy, fill, moved, whole

_BLOCKED = "NC1HWC0"
# A plain layout's channels take two of the five loops: the blocks, and the channels in a block.
_OUTPUT_LOOPS: dict[str, tuple[Shape, ...]] = {
    "NCHW": ((0,), (1, 2), (3,), (4,)),
    "NHWC": ((0,), (1,), (2,), (3, 4)),
    _BLOCKED: each_loop(range(5)),
}


def _exact(x: Array, source: str, target: str, channels: int | None) -> Array:
    if source == _BLOCKED:
        n, blocks, h, w, _ = x.shape
        x = x.transpose(0, 1, 4, 2, 3).reshape(n, blocks * C0, h, w)[:, :channels]
    elif source == "NHWC":
        x = x.transpose(0, 3, 1, 2)
    if target != _BLOCKED:
        return x.transpose(0, 2, 3, 1) if target == "NHWC" else x
    n, c, h, w = x.shape
    padded = np.pad(x, [(0, 0), (0, -c % C0), (0, 0), (0, 0)])
    return padded.reshape(n, -(-c // C0), C0, h, w).transpose(0, 1, 3, 4, 2)


def _blocks(tensor: Tensor, layout: str, first: int, count: int, channels: int) -> Part:
    """`count` blocks from block `first` on, and `channels` of each, as [N, C1, H, W, C0]."""
    if layout == _BLOCKED:
        return whole(tensor).sliced(1, first, first + count).sliced(4, 0, channels)
    nchw = whole(tensor).transposed([layout.index(axis) for axis in "NCHW"])
    (n, _, h, w), (by_n, by_c, by_h, by_w) = nchw.shape, nchw.strides
    return Part(
        tensor, (n, count, h, w, channels), (by_n, by_c * C0, by_h, by_w, by_c), first * C0 * by_c
    )


@operator(_exact, ALL)
def to_layout(
    x: Tensor, *, source: Layout, target: Layout, channels: Count | None = None
) -> Lowering:
    """Convert between NCHW, NHWC and NC1HWC0, which is [N, ceil(C / 16), H, W, 16] with zeros in
    the spare channels. From NC1HWC0, `channels` says how many are real; the default is all."""
    check_layout(x, source)
    sizes = dict(zip(AXES[source], x.shape, strict=True))
    stored = sizes["C"] * sizes.get("c", 1)
    if channels is not None and (source != _BLOCKED or not stored - C0 < channels <= stored):
        raise TilespadError(
            f"channels = {channels} applies to a source in {_BLOCKED}, and lies within its last block"
        )
    sizes["C"] = channels or stored
    if _BLOCKED not in (source, target):
        part = whole(x).transposed([source.index(axis) for axis in target])
        y = output(part.shape, x.dtype)
        return moved(y, copy(part.access(), whole(y)))

    full, rest = divmod(sizes["C"], C0)
    if target == _BLOCKED:
        sizes |= {"C": full + bool(rest), "c": C0}
    y = output([sizes[axis] for axis in AXES[target]], x.dtype)
    order = {"NCHW": (0, 1, 4, 2, 3), "NHWC": (0, 2, 3, 1, 4), _BLOCKED: range(5)}[target]
    patterns = [
        replace(
            copy(
                _blocks(x, source, *blocks).transposed(order).access(),
                _blocks(y, target, *blocks).transposed(order),
            ),
            output_loops=_OUTPUT_LOOPS[target],
        )
        for blocks in ((0, full, C0), (full, 1, rest))
    ]
    if target == _BLOCKED:
        patterns.append(fill(whole(y).sliced(1, full, None).sliced(4, rest, None), 0))
    return moved(y, *patterns)
