"""From a plan to its commands, one job at a time, so that memory stays flat in the tile count."""

import math
from collections.abc import Iterable, Iterator
from operator import mul
from typing import NamedTuple

from tilespad.accel.isa.commands import Block, Command, Compute, Kernel, Load, Region, Store
from tilespad.accel.isa.dtypes import Shape
from tilespad.tiling.operands import Clip, clip
from tilespad.tiling.plan import Body, Plan, Step


class _Use(NamedTuple):
    """One operand in one kind of step."""

    position: int
    blocks: tuple[Block, ...]  # one for each of its buffers
    region: Region | None  # None if nothing is transferred
    in_place: bool
    base: int
    steps: Shape  # how far its offset moves with each tile index
    renews: bool  # a write that moves on to the next buffer


class _Template(NamedTuple):
    """What all steps with one tile shape have in common."""

    reads: tuple[_Use, ...]
    writes: tuple[_Use, ...]
    kernel: Kernel | None


class Templates(dict[tuple[Step, int, tuple[Clip, ...]], _Template]):
    """Templates by step, by the set of loops on their ragged tile (as bits), and by clipping."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.windows = [axis for operand in plan.operands for axis in operand.windows]
        self._regions: dict[tuple[int, Shape], Region] = {}

    def extents(self, ragged: int) -> Shape:
        """The tile's size along each loop."""
        return tuple(
            size % tile or tile if ragged >> loop & 1 else tile
            for loop, (size, tile) in enumerate(
                zip(self.plan.loops, self.plan.choice.tile, strict=True)
            )
        )

    def __missing__(self, key: tuple[Step, int, tuple[Clip, ...]]) -> _Template:
        step, ragged, all_clips = key
        extents, remaining = self.extents(ragged), iter(all_clips)
        clips = [[next(remaining) for _ in operand.windows] for operand in self.plan.operands]
        reads = tuple(self._use(step, n, "input", extents, clips[n]) for n in step.reads)
        stored = "output" if step.stores else ""
        writes = tuple(self._use(step, n, stored, extents, clips[n]) for n in step.writes)
        read_views, write_views = (
            tuple(
                self.plan.operands[n].view(extents, clips[n], in_place=n in self.plan.homes)
                for n in positions
            )
            for positions in (step.reads, step.writes)
        )
        kernel = step.kernel(extents, read_views, write_views) if step.kernel else None
        template = self[key] = _Template(reads, writes, kernel)
        return template

    def _use(
        self, step: Step, position: int, moved_role: str, extents: Shape, clips: list[Clip]
    ) -> _Use:
        operand, tile = self.plan.operands[position], self.plan.choice.tile
        shape, dtype = operand.shape(extents, clips), operand.access.tensor.dtype
        pitch = operand.pitch(shape)
        blocks = tuple(Block(buffer, shape, dtype, pitch) for buffer in self.plan.buffers[position])
        region = None
        if home := self.plan.homes.get(position):
            blocks = (Block(home, shape, dtype, pitch, operand.region(shape)),)
        elif operand.role == moved_role and all(shape):
            region = self._regions.setdefault((position, shape), operand.region(shape))
        base, outside = operand.offset_of(shape), iter(clips)
        per_tile = [0] * len(tile)
        for loop, stride, window in operand.access.axes:
            per_tile[loop] = tile[loop] * stride * (window.step if window else 1)
            if window:
                per_tile[window.tap_loop] = tile[window.tap_loop] * stride * window.dilation
                base += (next(outside)[0] - window.padding) * stride
        renews = position not in step.reads
        return _Use(position, blocks, region, home is not None, base, tuple(per_tile), renews)


class Stream:
    """One core's commands. It remembers what each buffer holds, and never loads that again."""

    def __init__(self, templates: Templates) -> None:
        plan = self._plan = templates.plan
        self._templates = templates
        self._cursor = [0] * len(plan.loops)  # the tile's index along each loop
        self._job_digits = self._digits(plan.tree.axes)
        self._held: list[list[object]] = [[None] * len(buffers) for buffers in plan.buffers]
        self._latest = [-1] * len(plan.buffers)  # each operand's most recently filled buffer
        first = plan.body[0]
        self._only_step = first if len(plan.body) == 1 and isinstance(first, Step) else None

    def __call__(self, job: int) -> Iterable[Command]:
        """The commands of one job."""
        ragged = self._move(job, self._job_digits)
        if self._only_step:
            return self._commands(self._only_step, ragged)
        return self._walk(self._plan.body, ragged)

    def _digits(self, axes: Shape) -> list[tuple[int, int, int]]:
        """For each loop with several tiles, fastest first: their count, and its bit if ragged."""
        loops, counts, tile = self._plan.loops, self._plan.counts, self._plan.choice.tile
        return [(n, counts[n], bool(loops[n] % tile[n]) << n) for n in axes[::-1] if counts[n] > 1]

    def _move(self, turn: int, digits: list[tuple[int, int, int]]) -> int:
        """Set the cursor to a loop's turn. Gives the bits of the loops on their ragged tile."""
        ragged = 0
        for loop, count, bit in digits:
            turn, index = divmod(turn, count)
            self._cursor[loop] = index
            if index == count - 1:
                ragged |= bit
        return ragged

    def _walk(self, body: Body, ragged: int, turn: int = 0, turns: int = 1) -> Iterator[Command]:
        for node in body:
            if isinstance(node, Step):
                yield from self._commands(node.on_turn(turn, turns), ragged)
                continue
            digits = self._digits(node.axes)
            count = math.prod(count for _, count, _ in digits)
            for inner in range(count):
                yield from self._walk(node.body, ragged | self._move(inner, digits), inner, count)
            self._move(0, digits)

    def _commands(self, step: Step, ragged: int) -> list[Command]:
        clips = self._clips() if self._templates.windows else ()
        reads, writes, kernel = self._templates[step, ragged, clips]
        cursor, latest = self._cursor, self._latest
        commands: list[Command] = []
        sources, offsets = [], []
        for position, blocks, region, in_place, base, steps, _ in reads:
            slot = latest[position]
            if region is not None:
                offset = base + sum(map(mul, cursor, steps))
                held, contents = self._held[position], (offset, region)
                if contents in held:
                    slot = held.index(contents)
                else:
                    slot = latest[position] = (slot + 1) % len(blocks)
                    held[slot] = contents
                    commands.append(Load(region, offset, blocks[slot]))
            elif in_place:
                offsets.append(base + sum(map(mul, cursor, steps)))
            sources.append(blocks[slot])
        targets: list[Block] = []
        if kernel is not None:
            commands.append(Compute(kernel, sources, targets, offsets))
        for position, blocks, region, in_place, base, steps, renews in writes:
            if kernel is None:
                block = sources[0]
            else:
                if renews:
                    latest[position] = (latest[position] + 1) % len(blocks)
                targets.append(block := blocks[latest[position]])
            if region is not None:
                commands.append(Store(region, base + sum(map(mul, cursor, steps)), block))
            elif in_place:
                offsets.append(base + sum(map(mul, cursor, steps)))
        return commands

    def _clips(self) -> tuple[Clip, ...]:
        loops, tile = self._plan.loops, self._plan.choice.tile
        clips = []
        for loop, _, window in self._templates.windows:
            assert window
            tap = window.tap_loop
            first, first_tap = self._cursor[loop] * tile[loop], self._cursor[tap] * tile[tap]
            extent = min(tile[loop], loops[loop] - first)
            clips.append(
                clip(window, first, extent, first_tap, min(tile[tap], loops[tap] - first_tap))
            )
        return tuple(clips)
