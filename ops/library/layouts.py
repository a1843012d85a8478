"""The layouts of image tensors."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from tilespad._support.errors import TilespadError
from tilespad.ops.language.patterns import Tensor

C0 = 16  # the channels in one block of NC1HWC0
AXES = {"NCHW": "NCHW", "NHWC": "NHWC", "NC1HWC0": "NCHWc"}


def _in_capitals(value: Any) -> Any:
    return value.strip().upper() if isinstance(value, str) else value


Layout = Annotated[Literal["NCHW", "NHWC", "NC1HWC0"], BeforeValidator(_in_capitals)]
PlainLayout = Annotated[Literal["NCHW", "NHWC"], BeforeValidator(_in_capitals)]


def check_layout(x: Tensor, layout: str) -> None:
    """Refuse a tensor that cannot be in `layout`."""
    rank = len(AXES[layout])
    if len(x.shape) != rank or (layout == "NC1HWC0" and x.shape[-1] != C0):
        blocks = f" whose last axis is {C0}" if layout == "NC1HWC0" else ""
        raise TilespadError(
            f"{x.name!r} has the shape {list(x.shape)}, but {layout} takes a tensor of rank {rank}{blocks}"
        )
