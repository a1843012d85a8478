"""The tiler for contractions.

The matrix unit, or the vector unit's multiply-add, adds each chunk's product to the partial sums.
Once they are whole, the vector unit runs the epilogue, if there is one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import ClassVar

from tilespad.accel.cost.matrix import rate_of
from tilespad.accel.isa.commands import Kernel, MatrixKernel, MatrixLoops, View
from tilespad.accel.isa.dtypes import NIBBLES, Shape, accumulator_type, product_format
from tilespad.accel.isa.program import Instruction, Program, program_of
from tilespad.accel.spec.hardware import Hardware, Role
from tilespad.ops.language.patterns import Pattern, Widening
from tilespad.ops.language.tracing import traced
from tilespad.tiling.operands import Operand
from tilespad.tiling.plan import Choice, Loop, Step
from tilespad.tiling.reduction import accumulating
from tilespad.tiling.schedule import Schedule
from tilespad.tiling.shape_space import ShapeSpace
from tilespad.tiling.shapes import least_traffic
from tilespad.tiling.shuffles import transposing_shuffles, with_shuffles
from tilespad.tiling.space import Space
from tilespad.tiling.tiler import Layout, Tiler

_FACTORS = (0, 1)


class ContractionTiler(Tiler):
    """matmul, gemm and conv. The matrix unit reads dense tiles, so no row is padded."""

    pads_rows = False
    roles: ClassVar[dict[str, Role]] = {
        "weights": "weights",
        "inputs": "inputs",
        "sums": "accumulators",
    }

    def __init__(self, pattern: Pattern, hardware: Hardware, schedule: Schedule) -> None:
        if not hardware.matrix.overlaps_transfers and not schedule.given_buffers:
            schedule = schedule.model_copy(update={"buffers": 1, "overlap": False})
        self.takes_turns = not (hardware.matrix.overlaps_transfers or schedule.overlap)
        super().__init__(pattern, hardware, schedule)
        self._factors, self._widened = list(_FACTORS), tuple[Operand, ...]()
        parameters, self._zeros = range(2, pattern.product_inputs), pattern.product.zeros
        self._zero_positions = list(parameters) if None in self._zeros else []
        if widening := pattern.product.widening:
            self._widen(widening, (widening.factor, *parameters))

    def _widen(self, widening: Widening, reads: Shape) -> None:
        """The product reads a scratch tile, which is computed where it would have been loaded."""
        stored, position = self.streamed[widening.factor], len(self.streamed)
        taps = [axis.window.tap_loop for axis in stored.windows if axis.window]
        loops = [axis.loop for axis in stored.access.axes] + taps
        tile = self.scratch("widened", widening.dtype, loops, single=False)
        tile = replace(tile, sram_role=stored.sram_role, reuse="widened")
        self._widened = tile, replace(tile, shares=position, reuse="")
        self._factors[widening.factor] = position
        inputs, vector = tuple(self.pattern.inputs[n] for n in reads), self.hardware.vector
        alone = Pattern("elementwise", self.loops, inputs, (tile.access,), widening.body, ())
        program = traced(alone, vector.format, vector.missing)
        step = self.vector_step(program, [position + 1], max(loops, default=0))
        self.feeds = {position: (replace(step, reads=tuple(reads[n] for n in step.reads)),)}

    @property
    def unit(self) -> str:
        """What multiplies."""
        return "matrix"

    def usual_lane_loop(self) -> int:
        """The epilogue runs along the output's rows."""
        return max((n for n in self.parallel if self.loops[n] > 1), default=0)

    @cached_property
    def matrix_loops(self) -> MatrixLoops:
        """Each loop's part in the product."""
        a, b = (self.streamed[n].loops for n in _FACTORS)
        depth = self.named[self.names[self.reduced[0]]]  # two loops, if it is cut into blocks
        return MatrixLoops(
            batch=tuple(n for n in self.parallel if (n in a) == (n in b)),
            m=tuple(n for n in self.parallel if n in a - b),
            n=tuple(n for n in self.parallel if n in b - a),
            depth=depth,
            taps=self.reduced[len(depth) :],
        )

    @property
    def dtype(self) -> str:
        """The format of the product."""
        return product_format(*self.pattern.factor_types)

    def layout(self, tile: Sequence[int]) -> Layout:
        """Cutting a reduced loop brings partial sums."""
        return self.layouts(any(tile[loop] < self.loops[loop] for loop in self.reduced))

    @cached_property
    def layouts(self) -> Callable[[bool], Layout]:
        """The layout, by whether a reduced loop is cut."""
        return cache(self._layout)

    @cached_property
    def is_cut_alike(self) -> bool:
        """The matrix unit adds to earlier sums for free, and an epilogue needs their buffer anyway."""
        return self.unit == "matrix" and self._has_epilogue

    @cached_property
    def _has_epilogue(self) -> bool:
        """The matrix unit can round its own result; anything more is the vector unit's work."""
        ops = [instruction.op for instruction in self.program.instructions]
        return len(self.pattern.outputs) > 1 or ops not in (["input"], ["input", "convert"])

    def reuse(self, position: int) -> str:
        """The second factor is the weights, unless only the first is a constant."""
        inputs = self.pattern.inputs
        if position in _FACTORS:
            weights = 0 if inputs[0].tensor.constant > inputs[1].tensor.constant else 1
            return "weights" if position == weights else "inputs"
        return "sums" if position >= len(inputs) and not self._has_epilogue else ""

    def is_reloaded(self, position: int) -> bool:
        """A pin that keeps a factor goes before the matrix unit's habit."""
        if not self.hardware.matrix.reloads_factors or position not in _FACTORS:
            return False
        is_kept = self.pattern.inputs[position].tensor.name in self.schedule.mapping.keep
        widening = self.pattern.product.widening
        return self.unit == "matrix" and not is_kept and not widening

    def sram_role(self, position: int) -> Role:
        """By its part in the product."""
        return self.roles.get(self.reuse(position), "vectors")

    def _layout(self, is_cut: bool) -> Layout:
        program, outputs, has_epilogue = self.program, self.output_positions, self._has_epilogue
        sum_type = accumulator_type(self.dtype)
        operands, sums = self.streamed + self._widened, outputs[0]
        if has_epilogue or (is_cut and operands[sums].access.tensor.dtype != sum_type):
            sums = len(operands)
            loops = sorted(self.parallel, key=lambda loop: loop == self.lane_loop)
            held = self.scratch("partial sums", sum_type, loops, single=not has_epilogue)
            operands += (replace(held, sram_role=self.roles.get("sums", "vectors"), reuse="sums"),)
        target = sums if has_epilogue else outputs[0]

        def step(added: int | None, into: int) -> Step:
            dtype = operands[into].access.tensor.dtype
            return self._padding_with_zero(self._product_step(added, into, dtype))

        product: Step | Loop = step(None, target)
        if is_cut:
            first = replace(step(None, sums), stores=False, last=step(None, target))
            middle = replace(step(sums, sums), stores=False, first=first, last=step(sums, target))
            product = Loop(self.reduced, (middle,))
        if not has_epilogue:
            return operands, (product,)
        return operands + self.spills(program, self.parallel), (
            product,
            self.vector_step(program, outputs),
        )

    def _product_step(self, sums: int | None, target: int, dtype: str) -> Step:
        loops, dtypes, zeros = self.matrix_loops, self.pattern.factor_types, self._zeros

        def kernel(shape: Shape, reads: tuple[View, ...], writes: tuple[View, ...]) -> MatrixKernel:
            return MatrixKernel(shape, loops, dtypes, reads, writes, zeros)

        reads = (*self._factors, *self._zero_positions, *([] if sums is None else [sums]))
        return Step(reads, (target,), kernel)

    def _padding_with_zero(self, step: Step) -> Step:
        """A zero point that is a tensor is known only once it is loaded."""
        if not (self._zeros[0] is None and math.isnan(self.pattern.inputs[0].fill)):
            return step
        make, source = step.kernel, step.reads.index(self._zero_positions[0])

        def kernel(shape: Shape, reads: tuple[View, ...], writes: tuple[View, ...]) -> Kernel:
            assert make
            return make(shape, (reads[0]._replace(filled_from=source), *reads[1:]), writes)

        return replace(step, kernel=kernel)

    def nests(self) -> list[Shape]:
        """Also those in which a factor's tile stays while it meets every tile of the other."""
        every = self.parallel + self.reduced
        stationary = [
            tuple(sorted(every, key=lambda n: n in self.parallel and n not in operand.loops))
            for operand in self.streamed[: len(_FACTORS)]
        ]
        return list(dict.fromkeys(super().nests() + stationary))

    def multiples(self, loop: int, extent: int) -> Sequence[int]:
        """A side of the array, for a loop that alone makes up a dimension of the product."""
        matrix = self.hardware.matrix
        if extent <= max(matrix.rows, matrix.cols) // 2 or loop not in self._lone_loops:
            return (1,)
        products = rate_of(matrix, self.dtype)[0] if loop in self.reduced else 1
        return 1, products * matrix.rows, products * matrix.cols

    @cached_property
    def _lone_loops(self) -> set[int]:
        sides = ([n for n in loops if self.loops[n] > 1] for loops in self.matrix_loops[1:4])
        return {side[0] for side in sides if len(side) == 1}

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
        step *= rate_of(matrix, self.dtype)[0]
        if depth < size and (rounded := depth - depth % step) >= tile[loop]:
            depth = rounded
        else:
            depth = max(tile[loop], -(-size // -(-size // depth)))  # the same count, evenly
        trimmed = (*grown[:loop], depth, *grown[loop + 1 :])
        return trimmed if allowed(trimmed) else grown

    def shape_axes(self, rank: int) -> tuple[Shape, ...]:
        """The output tile, and perhaps one more size: that of the inner dimension or the channels."""
        axes = self.pattern.output_loops
        return (*axes, self.matrix_loops.depth) if rank == len(axes) + 1 else axes

    def completed(self, tile: Shape) -> Shape:
        """Reduced loops that a shape leaves out are as long as fits."""
        if self.fits(tile, self.default_buffers):
            return tile
        thinnest = [1 if loop in self.reduced else size for loop, size in enumerate(tile)]
        return self.deepened(thinnest, lambda tile: self.fits(tile, self.default_buffers))

    def search_space(self, buffers: int) -> Space | None:
        """Shapes and loop orders."""
        return ShapeSpace(self, buffers) if self.fits(self.smallest(), buffers) else None


class LaneContractionTiler(ContractionTiler):
    """The same on the vector unit, where a thin product leaves no rows of an array idle."""

    roles: ClassVar[dict[str, Role]] = {}

    @property
    def unit(self) -> str:
        """What multiplies."""
        return "vector"

    def _product_step(self, sums: int | None, target: int, dtype: str) -> Step:
        sum_type = accumulator_type(self.dtype)
        program = self._multiply_add(sum_type)
        if sums is not None:
            program = accumulating(program, [sums])
        if dtype != sum_type:
            code = [*program.instructions, Instruction("convert", dtype, program.outputs)]
            program = program_of(code, [len(code) - 1])
        factors = self.pattern.inputs[: len(_FACTORS)]
        rows = [[axis.loop for axis in one.axes if self.loops[axis.loop] > 1] for one in factors]
        along = rows[factors[1].tensor.size > factors[0].tensor.size] or [self.lane_loop]
        across = [
            n for n in _FACTORS if along[-1] in rows[n][:-1] and not factors[n].tensor.constant
        ]
        counts = dict.fromkeys(across, transposing_shuffles(self.hardware.vector.lanes))
        return self.vector_step(with_shuffles(program, counts, len(_FACTORS)), [target], along[-1])

    def _multiply_add(self, sum_type: str) -> Program:
        code, loaded = list[Instruction](), iter(self._zero_positions)

        def added(instruction: Instruction) -> int:
            code.append(instruction)
            return len(code) - 1

        def read(position: int, dtype: str) -> int:
            index = added(Instruction("input", dtype, (), str(position)))
            return (
                added(Instruction("convert", NIBBLES[dtype], (index,)))
                if dtype in NIBBLES
                else index
            )

        types = self.pattern.factor_types
        args = list(map(read, self._factors, types))
        for zero, dtype in zip(self._zeros, types, strict=True) if self._zeros != (0, 0) else ():
            immediate = Instruction("constant", sum_type, (), str(zero))
            args.append(read(next(loaded), dtype) if zero is None else added(immediate))
        return program_of(code, [added(Instruction("multiply_add", sum_type, tuple(args)))])

    def multiples(self, loop: int, extent: int) -> Sequence[int]:
        """The lanes take any shape, but whole rows are better for the DMA."""
        return (1,) if extent <= self.alignment else (1, self.alignment)
