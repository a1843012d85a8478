"""From a plan to its commands, one job at a time, so that memory stays flat in the tile count."""

from collections.abc import Iterable, Iterator
from operator import mul
from typing import NamedTuple

from tilespad.accel.isa.commands import Block, Command, Compute, Kernel, Load, Region, Store
from tilespad.accel.isa.dtypes import Shape
from tilespad.tiling.operands import Clip, clip
from tilespad.tiling.plan import Plan, Step, Sweep


class _Use(NamedTuple):
    """One operand in one kind of step."""

    position: int
    blocks: tuple[Block, ...]  # one for each of its buffers
    region: Region | None  # None if nothing is transferred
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
        # Only loops with several tiles get an index: the jobs' innermost first, then the chunks'.
        self.job_loops, self.chunk_loops = (
            [loop for loop in reversed(loops) if plan.counts[loop] > 1]
            for loops in (plan.choice.order, plan.reduced)
        )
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
            tuple(self.plan.operands[n].view(extents, clips[n]) for n in positions)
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
        if operand.role == moved_role and all(shape):
            region = self._regions.setdefault((position, shape), operand.region(shape))
        base, outside = operand.access.offset, iter(clips)
        per_tile = [0] * len(tile)
        for loop, stride, window in operand.access.axes:
            per_tile[loop] = tile[loop] * stride * (window.step if window else 1)
            if window:
                per_tile[window.tap_loop] = tile[window.tap_loop] * stride * window.dilation
                base += (next(outside)[0] - window.padding) * stride
        steps = tuple(per_tile[loop] for loop in self.job_loops + self.chunk_loops)
        return _Use(position, blocks, region, base, steps, position not in step.reads)


class Stream:
    """One core's commands. It remembers what each buffer holds, and never loads that again."""

    def __init__(self, templates: Templates) -> None:
        plan = self._plan = templates.plan
        self._templates = templates
        self._job_digits, self._chunk_digits = (
            [(plan.counts[n], bool(plan.loops[n] % plan.choice.tile[n]) << n) for n in loops]
            for loops in (templates.job_loops, templates.chunk_loops)
        )
        self._indexed_loops = templates.job_loops + templates.chunk_loops
        self._held: list[list[object]] = [[None] * len(buffers) for buffers in plan.buffers]
        self._latest = [-1] * len(plan.buffers)  # each operand's most recently filled buffer
        first = plan.phases[0]
        self._only_step = first if len(plan.phases) == 1 and isinstance(first, Step) else None

    def __call__(self, job: int) -> Iterable[Command]:
        """The commands of one job."""
        indices, ragged = _decoded(job, self._job_digits)
        if self._only_step:
            return self._commands(self._only_step, indices, ragged)
        return self._phases(indices, ragged)

    def _phases(self, indices: list[int], ragged: int) -> Iterator[Command]:
        last = self._plan.chunks - 1
        for phase in self._plan.phases:
            if not isinstance(phase, Sweep):
                yield from self._commands(phase, indices, ragged)
                continue
            for chunk in range(last + 1):
                step = phase.first if not chunk else phase.last if chunk == last else phase.middle
                more_indices, more_ragged = _decoded(chunk, self._chunk_digits)
                yield from self._commands(step, indices + more_indices, ragged | more_ragged)

    def _commands(self, step: Step, indices: list[int], ragged: int) -> list[Command]:
        clips = self._clips(indices) if self._templates.windows else ()
        reads, writes, kernel = self._templates[step, ragged, clips]
        latest = self._latest
        commands: list[Command] = []
        sources = []
        for position, blocks, region, base, steps, _ in reads:
            slot = latest[position]
            if region is not None:
                offset = base + sum(map(mul, indices, steps))
                held, contents = self._held[position], (offset, region)
                if contents in held:
                    slot = held.index(contents)
                else:
                    slot = latest[position] = (slot + 1) % len(blocks)
                    held[slot] = contents
                    commands.append(Load(region, offset, blocks[slot]))
            sources.append(blocks[slot])
        targets: list[Block] = []
        if kernel is not None:
            commands.append(Compute(kernel, sources, targets))
        for position, blocks, region, base, steps, renews in writes:
            if kernel is None:
                block = sources[0]
            else:
                if renews:
                    latest[position] = (latest[position] + 1) % len(blocks)
                targets.append(block := blocks[latest[position]])
            if region is not None:
                commands.append(Store(region, base + sum(map(mul, indices, steps)), block))
        return commands

    def _clips(self, indices: list[int]) -> tuple[Clip, ...]:
        loops, tile = self._plan.loops, self._plan.choice.tile
        firsts = [0] * len(tile)
        for loop, index in zip(self._indexed_loops, indices, strict=False):
            firsts[loop] = index * tile[loop]
        clips = []
        for loop, _, window in self._templates.windows:
            assert window
            tap = window.tap_loop
            extent = min(tile[loop], loops[loop] - firsts[loop])
            taps = min(tile[tap], loops[tap] - firsts[tap])
            clips.append(clip(window, firsts[loop], extent, firsts[tap], taps))
        return tuple(clips)


def _decoded(number: int, digits: list[tuple[int, int]]) -> tuple[list[int], int]:
    """A tile index for each (count, ragged bit), and the bits of those on their last tile."""
    indices = []
    ragged = 0
    for count, bit in digits:
        number, index = divmod(number, count)
        indices.append(index)
        if index == count - 1:
            ragged |= bit
    return indices, ragged
