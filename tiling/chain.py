"""Layers that run depth first: where the last would load a tile, the one before computes it.

The chain's loops are those of all its layers. Only the last layer's are cut into tiles; the others
cover what their reader's tile reaches, halo included, and leave their sums whole. So a tile is
computed again exactly when it would have been loaded again.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

from tilespad._support.errors import TilespadError
from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.isa.program import copying_program
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import own_memories
from tilespad.ops.language.patterns import Axis
from tilespad.tiling.operands import Operand, followed
from tilespad.tiling.plan import Body, Loop, Step
from tilespad.tiling.tiler import Layout, Tiler


class _Match(NamedTuple):
    axes: tuple[Axis, ...]  # the feeder's, in the order of the reader's buffer
    follows: dict[int, Axis]  # the reader's axis for each of the feeder's loops that has one
    whole: frozenset[int]  # of the reader's loops


def obstacle(feeder: Tiler, reader: Tiler) -> str:
    """Why one layer cannot be computed inside the other; empty if it can."""
    outputs = feeder.pattern.outputs
    if len(outputs) > 1 or "movement" in (feeder.pattern.kind, reader.pattern.kind):
        return "it has several results, or one of the two only moves data"
    if feeder.pattern.whole or reader.pattern.whole:
        return "attention and rope are in no chain"
    if not feeder.streamed[-1].loops.isdisjoint(feeder.reduced):
        return "each of its results needs a whole row"
    reading = [o for o in reader.streamed if o.name == outputs[0].tensor.name]
    if len(reading) != 1 or _axes_behind(reading[0], reader, feeder) is None:
        return "its reader does not take it axis by axis, once"
    return ""


def _axes_behind(operand: Operand, reader: Tiler, feeder: Tiler) -> _Match | None:
    """How the feeder writes the operand's tiles.

    The two may count one stretch of axes differently, as a grouped convolution does its channels.
    Neither then cuts it.
    """
    written = feeder.pattern.outputs[0]
    left = {(axis.stride, feeder.loops[axis.loop]): axis for axis in written.axes}
    spare = [loop for loop in feeder.parallel if feeder.loops[loop] == 1]
    follows, others = dict[int, Axis](), list[tuple[int, Axis]]()
    for place, axis in enumerate(operand.access.axes):
        size = axis.window.size if axis.window else reader.loops[axis.loop]
        if size == 1 and spare:
            follows[spare.pop()] = axis
        elif (axis.stride, size) in left:
            follows[left.pop((axis.stride, size)).loop] = axis
        else:
            others.append((place, axis))
    axes = [Axis(loop, axis.stride) for loop, axis in follows.items()]
    if others or left:
        places = [place for place, axis in others if not axis.window]
        is_padded = operand.row_multiple > 1 and len(operand.access.axes) - 1 in places
        if not places or is_padded or places != list(range(places[0], places[0] + len(others))):
            return None
        read = _stretch([axis for _, axis in others], reader.loops)
        if read is None or read != _stretch(list(left.values()), feeder.loops):
            return None
        axes[places[0] : places[0]] = left.values()
    match = _Match(tuple(axes), follows, frozenset(axis.loop for _, axis in others))
    return match if operand.access.offset == written.offset else None


def _stretch(axes: Sequence[Axis], loops: Shape) -> tuple[int, int] | None:
    """The stride and the length of the one axis that these make up, if they do."""
    is_one = all(a.stride == b.stride * loops[b.loop] for a, b in itertools.pairwise(axes))
    return (axes[-1].stride, math.prod(loops[a.loop] for a in axes)) if axes and is_one else None


class ChainTiler(Tiler):
    """`last`, with one of its inputs computed by `feeder`, which may be a chain itself."""

    def __init__(self, feeder: Tiler, last: Tiler) -> None:
        super().__init__(last.pattern, last.hardware, last.schedule)
        self._last, self._feeder = last, feeder
        self.pads_rows, self.lane_loop = last.pads_rows, last.lane_loop
        self.loops, self.names = last.loops + feeder.loops, last.names + feeder.names
        nearest, shift = feeder.layers[0], len(last.loops)
        read = next(o for o in last.streamed if o.name == nearest.streamed[-1].name)
        match = _axes_behind(read, last, nearest)
        assert match
        axes, along, whole = match
        if any(along[loop].window for loop in feeder.whole & along.keys()):
            raise TilespadError(
                "a window cannot slide along an axis that its chain must leave whole"
            )
        self.whole = whole.union(along[loop].loop for loop in feeder.whole & along.keys())
        self.derived = (
            *(along.get(loop, size) for loop, size in enumerate(nearest.loops)),
            *(x.shifted(shift) if isinstance(x, Axis) else x for x in feeder.derived),
        )

        # The operands: the feeder's inputs and the last layer's own, then what stays on the core.
        earlier, steps = feeder.layout(feeder.loops)
        inputs = len(feeder.streamed) - 1
        own = [operand for operand in last.streamed if operand is not read]
        fed = inputs + len(own)
        self._own_positions = [fed if o is read else inputs + own.index(o) for o in last.streamed]

        def moved(position: int) -> int:
            return position if position < inputs else position + len(own) + 1

        result = replace(
            earlier[inputs],
            role="scratch",
            access=read.access._replace(axes=axes),
            row_multiple=read.row_multiple,
            reuse="",
        )
        target = replace(result, shares=fed)
        earlier = (*earlier[:inputs], target, *earlier[inputs + 1 :])
        holders = [m for m in own_memories(self.hardware) if read.sram_role in m.holds]
        if not all(result.sram_role in memory.holds for memory in holders):
            earlier = (*earlier[:inputs], result, *earlier[inputs + 1 :], target)
            steps += (_copying(nearest, result, inputs, len(earlier) - 1),)
        placed = [self._behind(o, shift, int if o is target else moved) for o in earlier]
        self.streamed = (*placed[:inputs], *own)
        self._inner = (
            replace(read, role="scratch", reuse="inputs", reloaded=False),
            *placed[inputs:],
        )
        self.feeds = {
            position: tuple(_renumbered(s, moved, shift, len(self.loops)) for s in _flat(some))
            for position, some in {
                fed: steps,
                **{moved(n): s for n, s in feeder.feeds.items()},
            }.items()
        } | {
            self._of_last(n): tuple(_renumbered(step, self._of_last, 0, shift) for step in some)
            for n, some in last.feeds.items()
        }
        self._layouts = cache(self._layout)

    def on(self, hardware: Hardware) -> Tiler:
        """Each layer's."""
        return ChainTiler(self._feeder.on(hardware), self._last.on(hardware))

    @property
    def layers(self) -> Sequence[Tiler]:
        """From the last to the first."""
        return (self._last, *self._feeder.layers)

    def layout(self, tile: Sequence[int]) -> Layout:
        """The last layer's, among the chain's operands."""
        return self._layouts(self._last.layout(tile))

    @cached_property
    def is_cut_alike(self) -> bool:
        """The last layer's."""
        return self._last.is_cut_alike

    def smallest(self) -> list[int]:
        """The last layer's."""
        return followed(self._last.smallest(), self.derived)

    def multiples(self, loop: int, extent: int) -> Sequence[int]:
        """The last layer's."""
        return self._last.multiples(loop, extent)

    def nests(self) -> list[Shape]:
        """The last layer's."""
        return self._last.nests()

    def _of_last(self, position: int) -> int:
        """Where one of the last layer's operands stands in the chain."""
        if (later := position - len(self._own_positions)) < 0:
            return self._own_positions[position]
        return len(self.streamed) + len(self._inner) + later

    def _layout(self, layout: Layout) -> Layout:
        (operands, body), moved = layout, self._of_last
        scratch = tuple(
            replace(one, shares=moved(one.shares)) if one.shares else one
            for one in operands[len(self._last.streamed) :]
        )

        def renumbered(node: Step | Loop) -> Step | Loop:
            if isinstance(node, Loop):
                return node._replace(body=tuple(map(renumbered, node.body)))
            return _renumbered(node, moved, 0, len(self._last.loops))

        return self.streamed + self._inner + scratch, tuple(map(renumbered, body))

    def _behind(self, operand: Operand, shift: int, moved: Callable[[int], int]) -> Operand:
        return replace(
            operand,
            access=operand.access._replace(
                axes=tuple(x.shifted(shift) for x in operand.access.axes)
            ),
            layer=operand.layer + 1,
            derived=self.derived,
            shares=operand.shares and moved(operand.shares),
        )


def _copying(layer: Tiler, result: Operand, source: int, target: int) -> Step:
    """From an SRAM that the layer writes into one that its reader reads."""
    program = copying_program(result.access.tensor.dtype)
    step = layer.vector_step(program, [target])
    return replace(step, reads=(source,), layer=(0, len(layer.loops)))


def _flat(body: Body) -> list[Step]:
    """A layer whose sums are whole has no loops."""
    return [node for node in body if isinstance(node, Step)]


def _renumbered(step: Step, moved: Callable[[int], int], shift: int, end: int) -> Step:
    low, high = step.layer
    return replace(
        step,
        reads=tuple(map(moved, step.reads)),
        writes=tuple(map(moved, step.writes)),
        first=step.first and _renumbered(step.first, moved, shift, end),
        last=step.last and _renumbered(step.last, moved, shift, end),
        layer=(low + shift, end if high is None else high + shift),
    )
