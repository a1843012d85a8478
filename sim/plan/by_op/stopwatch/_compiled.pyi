from collections.abc import Sequence

def prepare(setup: object, /) -> object: ...
def cycles(
    prepared: object,
    tile: Sequence[int],
    order: Sequence[int],
    copies: Sequence[int],
    kernel_cycles: Sequence[Sequence[int]],
    /,
) -> int | None: ...
