"""Many choices for one layout at once, as arrays whose last axis runs over the choices.

A choice's steps differ only in which of its ragged loops are at their last tile. Each such
combination is a *kind* of tile: bit n of its number is set at the last tile of the n-th ragged loop.
"""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilespad.accel.cost.arithmetic import larger, padded, product
from tilespad.accel.cost.host import host_cycles, host_time
from tilespad.accel.cost.kernels import kernel_cycles
from tilespad.accel.isa.dtypes import Array, Shape, bytes_for
from tilespad.tiling.launch import Copies, is_staged, staging_of, staging_work
from tilespad.tiling.operands import Operand
from tilespad.tiling.plan import Choice, Loop, Step, first_step, steps_in
from tilespad.tiling.tiler import Tiler

EXACT_CYCLES = 2**52  # up to here, floats add whole cycles without error


class Tiles(NamedTuple):
    """An operand's distinct tiles, with a row for each shape."""

    number: Array
    size_bytes: Any
    runs: Any  # in the tensor
    run_bytes: Any


class Batch:
    """The reduced loops of its choices run innermost. Sizes are floats, as in a `Grid`."""

    def __init__(self, tiler: Tiler, choices: Sequence[Choice]) -> None:
        self.tiler, self.choices = tiler, choices
        self.operands, self.body = tiler.layout(choices[0].tile)
        self.columns = np.arange(len(choices))
        self.buffers = np.array([choice.buffers for choice in choices])
        self.tile = _by_loop([choice.tile for choice in choices]).astype(float)
        self._orders = _by_loop([choice.order for choice in choices])
        self._full, rest = np.divmod(np.array(tiler.loops, float)[:, None], self.tile)
        is_ragged = rest > 0
        self._counts: Any = self._full + is_ragged
        self._bits = is_ragged << (is_ragged.cumsum(0) - is_ragged)
        self.last_kind = self._bits.sum(0)
        self._kinds = np.arange(self.last_kind.max() + 1)[:, None]
        # A loop's extent in each kind of tile; if it is cut, how many of its tiles have that.
        self._extents: list[Any] = list(tiler.loops)
        self._alike: dict[int, Array] = {}
        for loop in np.flatnonzero(self._counts.max(1) > 1).tolist():
            is_last = self._kinds & self._bits[loop] > 0
            self._extents[loop] = np.where(is_last, rest[loop], self.tile[loop])
            self._alike[loop] = np.where(is_last, 1, self._full[loop])
        self._one = np.ones(len(choices))
        self.jobs, self.chunks = map(self.tiles_along, (tiler.parallel, tiler.reduced))
        self._tiles: dict[Hashable, Tiles] = {}

    def tiles_along(self, loops: Iterable[int]) -> Any:
        """How many these loops span."""
        return product([self._one, *(self._counts[n] for n in loops if n in self._alike)])

    @cached_property
    def steps(self) -> list[int]:
        """As `Plan.steps`."""
        each = sum(turns for _, turns in steps_in(self.body, self._counts))
        return list(map(int, (self.jobs * each).tolist()))

    @cached_property
    def elements(self) -> list[float]:
        """As `Tiler.elements`."""
        sizes = [operand.most_elements(self.tile) for operand in self.tiler.walked]
        return list(larger(np.zeros(len(self.choices)), *sizes).tolist())

    @cached_property
    def turns(self) -> list[list[tuple[Step, Array]]]:
        """Each node's step, or a loop's first, middle and last, with its turns by kind of tile.

        A job takes those turns on the kinds that agree with its own tile.
        """
        every, own_bits = self._along(self.tiler.reduced)
        first, last = (self._kinds & own_bits == bits for bits in (0, own_bits))
        middle = np.maximum(0, every - 1.0 * first - last)
        found = []
        for node in self.body:
            step = first_step(node)
            later = [(step, middle), (step.last or step, last)] if isinstance(node, Loop) else []
            found.append([(step.first or step, first), *later])
        return found

    @cached_property
    def kernels(self) -> dict[Step, tuple[str, Array]]:
        """Each of those steps' unit, and its cycles on each kind of tile."""
        return {step: self._kernel(step) for node in self.turns for step, _ in node}

    @cached_property
    def kernel_table(self) -> Array:
        """Those cycles by choice, by step in the order of `turns`, and by kind."""
        by_step = [self.kernels[step][1] for node in self.turns for step, _ in node]
        return np.minimum(by_step, EXACT_CYCLES).astype(np.int64).transpose(2, 0, 1)

    @cached_property
    def staging_cycles(self) -> Any:
        """Of the host's work before the launch and after the cores."""
        tiler, hardware = self.tiler, self.tiler.hardware
        staged = {one: self._copies(one) for one in self.operands if is_staged(one)}
        cycles = np.zeros(len(self.choices))
        cycles += sum(host_cycles(work, hardware) for work in staging_of(staged.items()))
        if hardware.memory.geometry:  # a strided copy's walk through the rows is priced alone
            copied = (self.tiles(one) for one in staged if one.packed)
            strided = sum((tiles.number * (tiles.runs > 1)).sum(0) for tiles in copied)
            for column in np.flatnonzero(strided).tolist():
                works = staging_work([tiler.plan(self.choices[column])])
                cycles[column] = sum(host_time(work, hardware).cycles for work in works)
        return cycles

    def first_jobs(self, jobs: Array) -> tuple[Array, Array]:
        """For rows of counts: how many of those first jobs have each kind, and the last one's kind."""
        left, before, closing = jobs[:, None], jobs - 1, self.last_kind
        found: Any = 0
        inside: Any = self._kinds <= self.last_kind
        outward = self._orders[::-1], self.columns
        by_loop = self._counts[outward], self._full[outward], self._bits[outward]
        for count, full, bit, is_cut in zip(*by_loop, by_loop[0].max(1) > 1, strict=True):
            if is_cut:
                is_last = self._kinds & bit > 0
                left, index = np.divmod(left, count)
                found = np.where(is_last, 0, inside) * index + (is_last == (index == full)) * found
                inside = inside * np.where(is_last, 1, full)
                before, index = np.divmod(before, count)
                closing = closing - bit * (index < full)
        return found + left * inside, closing

    def loads_per_tile(self, operand: Operand) -> Array:
        """As `Operand.loads_per_tile`."""
        loads, orders = self._one, {choice.order for choice in self.choices}
        for order in orders:
            nest = [loop for loop in order + self.tiler.reduced if loop in self._alike]
            own = operand.loads_per_tile(self._counts, nest, self.buffers)
            is_own = len(orders) == 1 or np.equal(self._orders.T, order).all(1)
            loads = np.where(is_own, own, loads)
        return loads

    def tiles(self, operand: Operand) -> Tiles:
        """Without windows, its rows are the kinds of tile."""
        if (key := operand.cut_like) not in self._tiles:
            shape, number = (self._clipped_shapes if operand.windows else self._shapes)(operand)
            dtype, rows, row = operand.access.tensor.dtype, product(shape[:-1]), shape[-1]
            pitch = padded(row, operand.row_multiple) if operand.packed else row
            length, _ = operand.runs_of(shape)
            self._tiles[key] = Tiles(
                number,
                bytes_for(rows * pitch, dtype),
                rows * row / length,
                bytes_for(length, dtype),
            )
        return self._tiles[key]

    def _along(self, loops: Iterable[int]) -> tuple[Any, Any]:
        """How many tiles along these loops have each kind's extents, and the bits that they set."""
        cut = [loop for loop in loops if loop in self._alike]
        return product(map(self._alike.get, cut)), self._bits[cut].sum(0)

    def _shapes(self, operand: Operand) -> tuple[Sequence[Any], Array]:
        number, own_bits = self._along(operand.loops)
        return operand.shape(self._extents), number * (self._kinds & ~own_bits == 0)

    def _clipped_shapes(self, operand: Operand) -> tuple[Sequence[Any], Array]:
        loops, none = self.tiler.loops, (*[1] * len(operand.access.axes), 0)
        each = (
            [(*shape, number) for shape, number in operand.tile_shapes(loops, choice.tile)]
            or [none]
            for choice in self.choices
        )
        rows = np.array(list(itertools.zip_longest(*each, fillvalue=none)), float)
        *shape, number = rows.transpose(2, 0, 1)
        return shape, number

    def _kernel(self, step: Step) -> tuple[str, Array]:
        cycles = np.zeros((len(self._kinds), len(self.choices)))
        if not (kernel := _kernel_on(step, self.operands, self.tiler.loops)):
            return "", cycles
        sizes = step.padded_sizes(kernel, self._extents)
        return kernel.unit, cycles + kernel_cycles(kernel, self.tiler.hardware, sizes)

    def _copies(self, operand: Operand) -> Copies:
        number, size_bytes, runs, _ = self.tiles(operand)
        copies = Copies(*((number * each).sum(0) for each in (1.0, size_bytes, runs)))
        if rows := self.tiler.padded_rows.get(operand.name):
            return copies.in_rows(self.tiler.loops[0], self.tile[0].astype(np.int64), rows[1])
        return copies


_kernel_on = lru_cache(maxsize=32)(Step.kernel_on)  # the batches of one search share it


def _by_loop(shapes: Sequence[Shape]) -> Any:
    flat: Array = np.fromiter(itertools.chain.from_iterable(shapes), np.int64)
    return flat.reshape(len(shapes), len(shapes[0])).T.copy()
