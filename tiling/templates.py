"""What all steps with one tile shape have in common: their blocks, regions and kernel."""

from typing import NamedTuple

from tilespad.accel.isa.commands import Block, Kernel, Region
from tilespad.accel.isa.dtypes import Shape
from tilespad.tiling.operands import Clip
from tilespad.tiling.plan import Plan, Step


class _Use(NamedTuple):
    """One operand in one kind of step."""

    position: int
    blocks: tuple[Block, ...]  # one for each of its buffers
    region: Region | None  # set if the stream follows which buffer holds which tile
    is_moved: bool
    in_place: bool
    base: int
    strides: Shape  # how far its offset moves with each loop
    renews: bool  # a write that moves on to the next buffer


class _Template(NamedTuple):
    """What all steps with one tile shape have in common."""

    reads: tuple[_Use, ...]
    writes: tuple[_Use, ...]
    kernel: Kernel | None


class Templates(dict[tuple[Step, Shape, tuple[Clip, ...]], _Template]):
    """Templates by step, by the tile's extents, and by clipping."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.spills = [Step((n,), (n,)) for n in plan.carried if plan.choice.spills]
        self.movers: dict[Region, tuple[int, Shape]] = {}  # each one's operand, and its strides
        self._regions: dict[tuple[int, Shape], Region] = {}
        # An edge or a ragged tile changes only some of a step's operands.
        self._uses: dict[tuple[Step, int, bool, Shape, tuple[Clip, ...]], _Use] = {}

    def __missing__(self, key: tuple[Step, Shape, tuple[Clip, ...]]) -> _Template:
        step, extents, all_clips = key
        operands, remaining = self.plan.operands, iter(all_clips)
        clips = [[next(remaining) for _ in operand.windows] for operand in operands]
        reads = tuple(self._use(step, n, False, extents, clips[n]) for n in step.reads)
        writes = tuple(self._use(step, n, True, extents, clips[n]) for n in step.writes)
        views = (
            [operands[n].view(extents, clips[n], in_place=n in self.plan.homes) for n in positions]
            for positions in (step.reads, step.writes)
        )
        template = self[key] = _Template(reads, writes, step.kernel_with(extents, *views))
        return template

    def _use(
        self, step: Step, position: int, writing: bool, extents: Shape, clips: list[Clip]
    ) -> _Use:
        shape = self.plan.operands[position].shape(extents, clips)
        if (key := (step, position, writing, shape, tuple(clips))) not in self._uses:
            self._uses[key] = self._new_use(*key)
        return self._uses[key]

    def _new_use(
        self, step: Step, position: int, writing: bool, shape: Shape, clips: tuple[Clip, ...]
    ) -> _Use:
        plan, operand = self.plan, self.plan.operands[position]
        dtype, pitch = operand.access.tensor.dtype, operand.pitch(shape)
        blocks = tuple(Block(buffer, shape, dtype, pitch) for buffer in plan.buffers[position])
        if writing:
            is_moved = (operand.role == "output" and step.stores) or step in self.spills
        else:
            is_moved = operand.role == "input" or (position in plan.carried and plan.choice.spills)
        region = None
        if home := plan.homes.get(position):
            blocks, is_moved = (Block(home, shape, dtype, pitch, operand.region(shape)),), False
        elif all(shape) and (is_moved or position in plan.carried or position in plan.feeds):
            region = self._regions.setdefault((position, shape), operand.region(shape))
        base, outside = operand.offset_of(shape), iter(clips)
        strides = [0] * len(plan.loops)
        for loop, stride, window in operand.access.axes:
            strides[loop] = stride * (window.step if window else 1)
            if window:
                strides[window.tap_loop] = stride * window.dilation
                base += (next(outside)[0] - window.padding) * stride
        if region:
            self.movers[region] = position, tuple(strides)
        renews = position not in step.reads
        return _Use(position, blocks, region, is_moved, bool(home), base, tuple(strides), renews)
