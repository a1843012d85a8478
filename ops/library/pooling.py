"""Maximum and average pooling."""

from dataclasses import replace
from typing import Any

import numpy as np

from tilespad._support.errors import TilespadError
from tilespad.accel.isa.commands import dense_strides
from tilespad.accel.isa.dtypes import NUMBERS, Array, Shape, lowest_and_highest
from tilespad.ops.language.definition import operator
from tilespad.ops.language.patterns import (
    Access,
    Axis,
    Body,
    Lowering,
    Pattern,
    Tensor,
    access,
    each_loop,
    output,
)
from tilespad.ops.language.values import row_max, row_sum
from tilespad.ops.library.layouts import AXES, Layout, check_layout
from tilespad.ops.library.windows import LOOP_NAMES, Padding, Pair, Slide, exact_windows, slides


def _geometry(
    shape: Shape,
    *,
    kernel: Shape,
    stride: Shape,
    padding: str | Shape,
    layout: str,
    ceil_mode: bool,
) -> tuple[int, list[Slide]]:
    """The height's axis, and the windows."""
    axis = AXES[layout].index("H")
    if 0 in shape[axis : axis + 2]:
        raise TilespadError(
            f"the input {list(shape)} leaves windows empty; its height and width should be 1 or more"
        )
    both = slides(shape[axis : axis + 2], kernel, stride, padding, ceil_mode=ceil_mode)
    if any(max(slide.before, slide.after) >= slide.taps for slide in both):
        raise TilespadError(
            f"padding {list(padding)} leaves windows empty; keep it below the kernel's size"
        )
    return axis, both


def _lowered(body: Body, x: Tensor, fill: float, **window: Any) -> Lowering:
    """The output's axes, then the taps, are the loops."""
    check_layout(x, window["layout"])
    axis, both = _geometry(x.shape, **window)
    rank = len(x.shape)
    y = output((*x.shape[:axis], *(slide.outputs for slide in both), *x.shape[axis + 2 :]), x.dtype)
    windows = {axis + n: slide.window(rank + n) for n, slide in enumerate(both)}
    axes = tuple(
        Axis(loop, stride, windows.get(loop))
        for loop, stride in enumerate(dense_strides(x.shape))
        if loop in windows or x.shape[loop] != 1
    )
    loops, taps = (*y.shape, *window["kernel"]), (rank, rank + 1)
    accesses = (Access(x, axes, fill=fill),), (access(y, range(rank)),)
    names = tuple(LOOP_NAMES[axis] for axis in AXES[window["layout"]].replace("c", "C") + "rs")
    pattern = Pattern("window", loops, *accesses, body, each_loop(range(rank)), taps, names)
    return Lowering((y,), (pattern,))


def _exact_max_pool(x: Array, **window: Any) -> Array:
    lowest = lowest_and_highest(x.dtype.name)[0]
    return np.asarray(exact_windows(x, *_geometry(x.shape, **window), lowest).max((-2, -1)))


@operator(_exact_max_pool, NUMBERS)
def max_pool(
    x: Tensor,
    *,
    kernel: Pair,
    stride: Pair,
    padding: Padding = "valid",
    layout: Layout = "NCHW",
    ceil_mode: bool = False,
) -> Lowering:
    """The maximum of each window. `padding` is "valid", "same" (the odd cell goes last),
    "same_lower" or [top, bottom, left, right]; `layout` is NCHW, NHWC or NC1HWC0."""
    window = {
        "kernel": kernel,
        "stride": stride,
        "padding": padding,
        "layout": layout,
        "ceil_mode": ceil_mode,
    }
    return _lowered(row_max, x, lowest_and_highest(x.dtype)[0], **window)


def _counted_range(slide: Slide, count_include_pad: bool, count_overhang: bool) -> tuple[int, int]:
    if not count_include_pad:
        return 0, slide.size
    return -slide.before, slide.size + slide.after + count_overhang * slide.step


def _divisors(both: list[Slide], *counting: bool) -> Array:
    counts = []
    for slide in both:
        low, high = _counted_range(slide, *counting)
        counts.append(((slide.positions() >= low) & (slide.positions() < high)).sum(1))
    return np.outer(counts[0], counts[1])


def _exact_avg_pool(
    x: Array, *, count_include_pad: bool, count_overhang: bool, **window: Any
) -> Array:
    axis, both = _geometry(x.shape, **window)
    divisors = _divisors(both, count_include_pad, count_overhang)
    sums = exact_windows(x, axis, both, 0).sum((-2, -1))
    return np.asarray(sums / divisors.reshape(divisors.shape + (1,) * (x.ndim - axis - 2)))


@operator(_exact_avg_pool)
def avg_pool(
    x: Tensor,
    *,
    kernel: Pair,
    stride: Pair,
    padding: Padding = "valid",
    layout: Layout = "NCHW",
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    count_overhang: bool = True,
) -> Lowering:
    """The mean of each window, placed as in max_pool. It divides by the whole window, or without
    `count_include_pad` by the cells inside the image. Without `count_overhang`, the cells that
    `ceil_mode` adds beyond the padding do not count, as in ONNX."""
    window: dict[str, Any] = {
        "kernel": kernel,
        "stride": stride,
        "padding": padding,
        "layout": layout,
        "ceil_mode": ceil_mode,
    }
    lowering = _lowered(
        lambda value: row_sum(value) * (1 / (kernel[0] * kernel[1])), x, 0, **window
    )
    axis, both = _geometry(x.shape, **window)
    ranges = [_counted_range(slide, count_include_pad, count_overhang) for slide in both]
    if all(
        low <= -s.before and (s.outputs - 1) * s.step - s.before + s.taps <= high
        for s, (low, high) in zip(both, ranges, strict=True)
    ):
        return lowering
    # Windows at the edges have divisors of their own, which the kernel loads like a constant.
    table = Tensor(
        "(1 / window size)", (both[0].outputs, both[1].outputs), "float32", constant=True
    )
    (pattern,) = lowering.patterns
    inputs = (*pattern.inputs, access(table, (axis, axis + 1)))
    pattern = replace(pattern, inputs=inputs, body=lambda value, share: row_sum(value) * share)
    tables = {
        table: lambda: (1 / _divisors(both, count_include_pad, count_overhang)).astype(np.float32)
    }
    return replace(lowering, patterns=(pattern,), tables=tables)
