"""The tiler for contractions.

An output tile stays on the core until it is finished: the reduced loops run innermost, and their
partial sums never leave the scratchpad. Then the vector unit runs the epilogue, if there is one.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property

from tilespad.accel.isa.commands import MatrixKernel, MatrixLoops, View
from tilespad.accel.isa.dtypes import Shape, accumulator_type
from tilespad.accel.spec.hardware import Role
from tilespad.tiling.plan import Choice, Loop, Step
from tilespad.tiling.shape_space import ShapeSpace
from tilespad.tiling.shapes import least_traffic
from tilespad.tiling.space import Space
from tilespad.tiling.tiler import Layout, Tiler

_FACTORS = (0, 1)


class ContractionTiler(Tiler):
    """matmul, gemm and conv. The matrix unit reads dense tiles, so no row is padded."""

    pads_rows = False

    def usual_lane_loop(self) -> int:
        """The epilogue runs along the output's rows."""
        return max((n for n in self.parallel if self.loops[n] > 1), default=0)

    @cached_property
    def matrix_loops(self) -> MatrixLoops:
        """Each loop's part in the product."""
        a, b = (self.streamed[n].loops for n in _FACTORS)
        return MatrixLoops(
            batch=tuple(n for n in self.parallel if (n in a) == (n in b)),
            m=tuple(n for n in self.parallel if n in a - b),
            n=tuple(n for n in self.parallel if n in b - a),
            depth=self.reduced[:1],
            taps=self.reduced[1:],
        )

    @property
    def dtype(self) -> str:
        """That of the factors."""
        return self.pattern.inputs[0].tensor.dtype

    def layout(self, tile: Sequence[int]) -> Layout:
        """Cutting a reduced loop brings partial sums."""
        return self.layouts(any(tile[loop] < self.loops[loop] for loop in self.reduced))

    @cached_property
    def layouts(self) -> Callable[[bool], Layout]:
        """The layout, by whether a reduced loop is cut."""
        return cache(self._layout)

    @cached_property
    def _has_epilogue(self) -> bool:
        """The matrix unit can round its own result; anything more is the vector unit's work."""
        ops = [instruction.op for instruction in self.program.instructions]
        return len(self.pattern.outputs) > 1 or ops not in (["input"], ["input", "convert"])

    def sram_role(self, position: int) -> Role:
        """The second factor is the weights, unless only the first is a constant."""
        inputs = self.pattern.inputs
        if position in _FACTORS:
            weights = 0 if inputs[0].tensor.constant > inputs[1].tensor.constant else 1
            return "weights" if position == weights else "inputs"
        is_result = position >= len(inputs) and not self._has_epilogue
        return "accumulators" if is_result else "vectors"

    def _layout(self, is_cut: bool) -> Layout:
        program, outputs, has_epilogue = self.program, self.output_positions, self._has_epilogue
        sum_type = accumulator_type(self.dtype)
        operands, sums = self.streamed, outputs[0]
        if has_epilogue or (is_cut and operands[sums].access.tensor.dtype != sum_type):
            sums = len(operands)
            held = self.scratch("partial sums", sum_type, self.parallel, single=not has_epilogue)
            operands += (replace(held, sram_role="accumulators"),)
        target = sums if has_epilogue else outputs[0]
        product: Step | Loop = self._matrix_step(None, target)
        if is_cut:
            first, middle = (self._matrix_step(held, sums, stores=False) for held in (None, sums))
            last = self._matrix_step(sums, target)
            product = Loop(self.reduced, (replace(middle, first=first, last=last),))
        if not has_epilogue:
            return operands, (product,)
        return operands + self.spills(program, self.parallel), (
            product,
            self.vector_step(program, outputs),
        )

    def _matrix_step(self, sums: int | None, target: int, *, stores: bool = True) -> Step:
        def kernel(shape: Shape, reads: tuple[View, ...], writes: tuple[View, ...]) -> MatrixKernel:
            return MatrixKernel(shape, self.matrix_loops, self.dtype, reads, writes)

        return Step(
            _FACTORS if sums is None else (*_FACTORS, sums), (target,), kernel, stores=stores
        )

    def multiples(self, loop: int, extent: int) -> Sequence[int]:
        """A side of the array, for a loop that alone makes up a dimension of the product."""
        matrix, sides = self.hardware.matrix, self.matrix_loops[1:4]
        is_alone = any([n for n in loops if self.loops[n] > 1] == [loop] for loops in sides)
        is_short = extent <= max(matrix.rows, matrix.cols) // 2
        return (1,) if is_short or not is_alone else (1, matrix.rows, matrix.cols)

    def smallest(self) -> list[int]:
        """A single multiplication."""
        return [1] * len(self.loops)

    def fit(self, buffers: int) -> Choice | None:
        """The fitting shape and loop order with the least traffic."""
        return least_traffic(self, buffers)

    def tile_of_size(self, elements: int) -> Shape | None:
        """The shape with the least traffic in which no operand's tile is larger."""
        choice = least_traffic(self, self.default_buffers, most_elements=elements)
        return choice and choice.tile

    def deepened(self, tile: Sequence[int], allowed: Callable[[Sequence[int]], bool]) -> Shape:
        """The tile with its reduced loops as long as allowed, in whole passes of the matrix unit."""
        grown = self.grown(list(tile), self.reduced[::-1], allowed)
        if grown is None:
            return tuple(tile)
        loop, matrix = self.reduced[0], self.hardware.matrix
        size, depth = self.loops[loop], grown[loop]
        step = matrix.rows if matrix.dataflow in ("ws", "is") else matrix.cols
        if depth < size and (rounded := depth - depth % step) >= tile[loop]:
            depth = rounded
        else:
            depth = max(tile[loop], -(-size // -(-size // depth)))  # the same count, evenly
        trimmed = (*grown[:loop], depth, *grown[loop + 1 :])
        return trimmed if allowed(trimmed) else grown

    def shape_axes(self, rank: int) -> tuple[Shape, ...]:
        """The output tile, and perhaps one more size: that of the inner dimension or the channels."""
        axes = self.pattern.output_loops
        return (*axes, self.reduced[:1]) if rank == len(axes) + 1 else axes

    def completed(self, tile: Shape) -> Shape:
        """Reduced loops that a shape leaves out are as long as fits."""
        if self.fits(tile, self.default_buffers):
            return tile
        thinnest = [1 if loop in self.reduced else size for loop, size in enumerate(tile)]
        return self.deepened(thinnest, lambda tile: self.fits(tile, self.default_buffers))

    def search_space(self, buffers: int) -> Space | None:
        """Shapes and loop orders."""
        return ShapeSpace(self, buffers) if self.fits(self.smallest(), buffers) else None
