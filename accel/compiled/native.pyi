from collections.abc import Sequence
from typing import Any

def prepare(setup: object, /) -> object: ...
def cycles(
    prepared: object,
    tile: Sequence[int],
    order: Sequence[int],
    copies: Sequence[int],
    kernel_cycles: Sequence[Sequence[int]],
    /,
) -> int | None: ...
def channel(dma: object, memory: object, latency_cycles: int, writing: bool, /) -> object: ...
def transfer(
    channel: object,
    counts: Sequence[int],
    strides_bytes: Sequence[int],
    run_bytes: int,
    first_byte: int,
    state: object,
    offered: int,
    /,
) -> tuple[Any, ...]: ...
