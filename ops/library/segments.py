"""Sums over segments, whose addresses depend on the data, and which so run on the host."""

import numpy as np

from tilespad._support.errors import TilespadError
from tilespad._support.schema import Integer
from tilespad.accel.isa.dtypes import INTEGERS, NUMBERS, Array
from tilespad.ops.language.definition import operator
from tilespad.ops.language.patterns import Lowering, Tensor, output


def _exact(data: Array, segment_ids: Array, num_segments: int) -> Array:
    sums = np.zeros((num_segments, *data.shape[1:]), data.dtype)
    np.add.at(sums, segment_ids.astype(np.int64), data)
    return sums


def _count(segment_ids: Array) -> int:
    """This runs before the types are checked, so the ids may be anything."""
    has_ids = segment_ids.size and segment_ids.dtype.name in INTEGERS
    return max(0, int(segment_ids.max()) + 1) if has_ids else 0


@operator(_exact, NUMBERS, from_data={"num_segments": (1, _count)}, segment_ids=INTEGERS)
def segment_sum(
    data: Tensor, segment_ids: Tensor, *, num_segments: Integer | None = None
) -> Lowering:
    """On the host: add up the rows that share a sorted id. `num_segments` defaults to the last id
    plus one, and is needed if the ids come from another op."""
    if not data.shape or segment_ids.shape != data.shape[:1]:
        raise TilespadError(
            f"{segment_ids.name!r} {list(segment_ids.shape)} should hold one id for each row of "
            f"{data.name!r} {list(data.shape)}"
        )
    if num_segments is None or num_segments < 0:
        raise TilespadError(
            "the output's size is not known before the run; set num_segments to 0 or more"
        )

    def check(_: Array, ids: Array) -> None:
        name = repr(segment_ids.name)
        if (drops := np.flatnonzero(ids[1:] < ids[:-1])).size:
            before, after = ids[drops[0] : drops[0] + 2]
            raise TilespadError(f"{name} should be sorted, but {after} follows {before}")
        if ids.size and ids[0] < 0:
            raise TilespadError(f"{name} holds the id {ids[0]}; ids should be 0 or more")
        if _count(ids) > num_segments:
            raise TilespadError(
                f"{name} holds the id {ids[-1]}; ids should be below num_segments = {num_segments}"
            )

    y = output((num_segments, *data.shape[1:]), data.dtype)
    return Lowering(
        (y,), host_reason="segment_sum's addresses depend on its data", check_values=check
    )
