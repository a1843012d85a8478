"""The geometry of windows that slide over an image, for pooling and convolution."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field

from tilespad._support.errors import TilespadError, quoted, unknown
from tilespad._support.schema import Integer, lowered, one_or_more
from tilespad.accel.isa.dtypes import Array, Shape
from tilespad.ops.language.patterns import Window

_PADDINGS = ("valid", "same", "same_lower")
_MOST_PADDING = 2**20
LOOP_NAMES = {
    "N": "batch",
    "g": "groups",
    "k": "out_channels",
    "C": "channels",
    "H": "out_rows",
    "W": "out_cols",
    "c": "in_channels",
    "r": "kernel_rows",
    "s": "kernel_cols",
}


def _pair(value: Any) -> Any:
    sizes = one_or_more(value)
    if sizes is None or len(sizes) not in (1, 2):
        raise ValueError(f"should be one number or [height, width], not {quoted(value)}")
    return [sizes[0], sizes[-1]]


def _padding(value: Any) -> str | Shape:
    if isinstance(value, str):
        if lowered(value) not in _PADDINGS:
            raise ValueError(
                f"{unknown('padding', value, _PADDINGS)}, or [top, bottom, left, right]"
            )
        return str(lowered(value))
    cells = value if isinstance(value, list | tuple) else [value] * 4
    if len(cells) != 4 or not all(
        type(cell) is int and 0 <= cell <= _MOST_PADDING for cell in cells
    ):
        raise ValueError(
            f"should be one of {', '.join(_PADDINGS)}, or [top, bottom, left, right] of 0 or more, "
            f"not {quoted(value)}"
        )
    return tuple(cells)


Pair = Annotated[tuple[Annotated[Integer, Field(gt=0, le=2**40)], ...], BeforeValidator(_pair)]
Padding = Annotated[str | Shape, BeforeValidator(_padding)]


class Slide(NamedTuple):
    """The windows along the height or the width."""

    size: int
    taps: int
    step: int
    dilation: int
    before: int
    after: int
    outputs: int

    def window(self, tap_loop: int) -> Window:
        """As an access pattern describes it."""
        return Window(tap_loop, self.step, self.dilation, self.before, self.size)

    def positions(self) -> Array:
        """Where each tap of each window lies, as [outputs, taps]; some lie outside the image."""
        starts = np.arange(self.outputs) * self.step - self.before
        return np.asarray(starts[:, None] + np.arange(self.taps) * self.dilation)


def slides(
    image: Shape,
    kernel: Shape,
    stride: int | Shape,
    padding: str | Shape,
    dilation: int | Shape = 1,
    ceil_mode: bool = False,
) -> list[Slide]:
    """The height's windows and the width's."""
    result = []
    for axis, (size, taps, step, spacing) in enumerate(
        zip(image, kernel, _pair(stride), _pair(dilation), strict=True)
    ):
        reach = (taps - 1) * spacing + 1
        if isinstance(padding, str):
            total = (
                0 if padding == "valid" else max(0, (-(-size // step) - 1) * step + reach - size)
            )
            before = total - total // 2 if padding == "same_lower" else total // 2
        else:
            before, total = padding[2 * axis], sum(padding[2 * axis : 2 * axis + 2])
        room = size + total - reach
        outputs = (-(-room // step) if ceil_mode else room // step) + 1
        if ceil_mode and (outputs - 1) * step >= size + before:
            outputs -= 1  # a window never starts beyond the image
        if outputs < 1:
            raise TilespadError(
                f"the kernel reaches over {reach} cells, but the input's {('height', 'width')[axis]} "
                f"is {size + total} with padding; use a smaller kernel or more padding, and check `layout`"
            )
        result.append(Slide(size, taps, step, spacing, before, total - before, outputs))
    return result


def exact_windows(x: Array, height_axis: int, both: list[Slide], fill: float) -> Array:
    """For references: the image's two axes become the windows', and two last axes their taps."""
    pads = [(0, 0)] * x.ndim
    reaches = [(slide.taps - 1) * slide.dilation + 1 for slide in both]
    for axis, slide, reach in zip((height_axis, height_axis + 1), both, reaches, strict=True):
        needed = (slide.outputs - 1) * slide.step + reach
        pads[axis] = (slide.before, max(0, needed - slide.before - slide.size))
    padded = np.pad(x, pads, constant_values=np.array(fill, x.dtype))
    windows = np.lib.stride_tricks.sliding_window_view(
        padded, tuple(reaches), (height_axis, height_axis + 1)
    )
    picked = [slice(0, slide.outputs * slide.step, slide.step) for slide in both]
    taps = [slice(None, None, slide.dilation) for slide in both]
    index: Any = (*[slice(None)] * height_axis, *picked, ..., *taps)
    return np.asarray(windows[index])
