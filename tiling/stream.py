"""From a plan to its commands, one job at a time, so that memory stays flat in the tile count."""

import math
from collections.abc import Iterable, Iterator
from operator import mul, sub
from typing import NamedTuple

from tilespad._support.errors import InvariantError
from tilespad.accel.isa.commands import Block, Command, Compute, Load, Region, Store
from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.isa.repeats import Cursor, Visitor
from tilespad.tiling.plan import Body, Loop, Step
from tilespad.tiling.position import Digits, Position
from tilespad.tiling.templates import Templates


class _Mark(NamedTuple):
    firsts: Shape
    uses: Shape


class _Frame:
    """A loop that is under way: its turn, and where in its body."""

    __slots__ = ("node", "turn")

    def __init__(self, turn: int = 0) -> None:
        self.turn, self.node = turn, 0


class Stream(Cursor):
    """One core's commands. It remembers what each buffer holds, and never loads that again."""

    def __init__(self, templates: Templates) -> None:
        plan = self._plan = templates.plan
        self._templates = templates
        self._at = Position(plan)
        self._frames = [_Frame()]  # the first is the loop over jobs
        self._job_digits = self._at.digits(plan.outer)
        self._outer_reduced = [loop for loop in plan.outer if loop in plan.reduced]
        self._held: list[list[tuple[int, Region] | None]]
        self._held = [[None] * len(buffers) for buffers in plan.buffers]
        self._latest = [-1] * len(plan.buffers)  # each operand's most recently filled buffer
        self._uses = [0] * len(plan.buffers)
        self._made: list[Command] = []  # those of the latest step
        self._carried = plan.carried
        self._reloaded = {n for n, operand in enumerate(plan.operands) if operand.reloaded}
        first = plan.body[0]
        is_plain = len(plan.body) == 1 and not plan.parts
        self._only_step = first if is_plain and isinstance(first, Step) else None

    def __call__(self, job: int) -> Iterable[Command]:
        """The commands of one job."""
        frame = self._frames[0]
        if self.on_turn:
            self._announce(frame.turn, job, self._job_digits)
        frame.turn = job
        self._at.move(job, self._job_digits)
        if self._plan.band:
            self._at.alternate_queries()
        return self._commands(self._only_step) if self._only_step else self._job()

    def visit(self, state: Visitor) -> None:
        """Its place in the loops, and what the buffers hold."""
        at = self._at
        state.same(*self._latest, *(frame.node for frame in self._frames), *at.extents, *at.sizes)
        self.steps = state.count(self.steps)
        at.firsts[:], self._uses[:] = map(state.count, at.firsts), map(state.count, self._uses)
        for frame in self._frames:
            frame.turn = state.count(frame.turn)
        for held in self._held:
            state.same(*(tile and tile[1] for tile in held))
            held[:] = [tile and (state.place((self, tile[1]), tile[0]), tile[1]) for tile in held]
        for command in self._made:
            state.command(self, command)

    def mark(self) -> _Mark:
        """Where it stands."""
        return _Mark(tuple(self._at.firsts), tuple(self._uses))

    def moves(self, mark: _Mark) -> dict[Region, int]:
        """Those of an operand that no step has used since then stay where they are."""
        way = list(map(sub, self._at.firsts, mark.firsts))
        return {
            region: sum(map(mul, way, strides)) * (self._uses[position] != mark.uses[position])
            for region, (position, strides) in self._templates.movers.items()
        }

    def can_repeat(self, mark: _Mark, times: int) -> bool:
        """Whether that many more such stretches have only tiles like those since the mark."""
        return self._at.can_repeat(mark.firsts, times)

    def _announce(self, previous: int, turn: int, digits: Digits) -> None:
        """Name the outermost loop that takes a turn."""
        assert self.on_turn
        for loop, count, _ in digits:
            previous, (turn, index) = previous // count, divmod(turn, count)
            if turn == previous:
                self.on_turn(loop, index, count - 1 - index)
                return

    def _job(self) -> Iterator[Command]:
        plan, at, frame = self._plan, self._at, self._frames[0]
        if plan.parts and not at.enter_part():
            return
        opens = not any(at.firsts[n] for n in self._outer_reduced)
        closes = all(at.firsts[n] + at.extents[n] == at.sizes[n] for n in self._outer_reduced)
        body = plan.body if closes else (plan.body[0], *self._templates.spills)
        yield from self._walk(body, frame, opens, closes)

    def _walk(self, body: Body, around: _Frame, is_first: bool, is_last: bool) -> Iterator[Command]:
        for around.node, node in enumerate(body):
            if isinstance(node, Step):
                yield from self._commands(node.on_turn(is_first, is_last))
                continue
            self._frames.append(frame := _Frame())
            if node.ahead:
                yield from self._pipelined(node, frame)
            else:
                digits = self._at.digits(tuple(n for n in self._plan.inner if n in node.axes))
                last = math.prod(count for _, count, _ in digits) - 1
                while (turn := frame.turn) <= last:
                    if self.on_turn:
                        self._announce(turn - 1, turn, digits)
                    self._at.move(turn, digits)
                    first_now, last_now = is_first and not turn, is_last and turn == last
                    yield from self._walk(node.body, frame, first_now, last_now)
                    frame.turn += 1
                self._at.move(0, digits)
            self._frames.pop()

    def _pipelined(self, node: Loop, frame: _Frame) -> Iterator[Command]:
        """The next turn's first steps follow as soon as this turn has read their result."""
        at, (keys,) = self._at, node.axes
        steps = list(enumerate(step for step in node.body if isinstance(step, Step)))
        digits, turns = at.digits(node.axes), at.visited(node.band, keys)

        def run(some: list[tuple[int, Step]], turn: int) -> Iterator[Command]:
            at.move(turn, digits)
            for frame.node, step in some:
                if step.on_edge and node.band and (edge := at.edge(node.band, keys)):
                    step = step.on_edge(edge)
                yield from self._commands(step.on_turn(turn == turns[0], turn == turns[-1]))

        early, (reader, *later) = steps[: node.ahead], steps[node.ahead :]
        frame.turn = turns[0]
        yield from run(early, frame.turn)
        while frame.turn <= turns[-1]:
            if self.on_turn:
                self.on_turn(keys, frame.turn, turns[-1] - frame.turn)
            yield from run([reader], frame.turn)
            yield from run(early, frame.turn + 1) if frame.turn < turns[-1] else ()
            yield from run(later, frame.turn)
            frame.turn += 1
        at.move(0, digits)

    def _commands(self, step: Step) -> list[Command]:
        at, plan = self._at, self._plan
        if plan.derived and not step.layer[0]:
            at.follow()
        clips = tuple(map(at.clip, plan.windows)) if plan.windows else ()
        reads, writes, kernel = self._templates[step, tuple(at.extents), clips]
        firsts, latest, uses = at.firsts, self._latest, self._uses
        commands: list[Command] = []
        sources, offsets = [], []
        for position, blocks, region, is_moved, in_place, base, strides, _ in reads:
            slot = latest[position]
            if region is not None:
                uses[position] += 1
                offset = base + sum(map(mul, firsts, strides))
                held, contents = self._held[position], (offset, region)
                if contents in held and position not in self._reloaded:
                    slot = held.index(contents)
                else:
                    slot = latest[position] = (slot + 1) % len(blocks)
                    held[slot] = contents
                    if is_moved:
                        commands.append(Load(region, offset, blocks[slot]))
                    else:
                        commands += self._fed(position)
            elif in_place:
                offsets.append(base + sum(map(mul, firsts, strides)))
            sources.append(blocks[slot])
        targets: list[Block] = []
        if kernel is not None:
            commands.append(Compute(kernel, sources, targets, offsets))
        for position, blocks, region, is_moved, in_place, base, strides, renews in writes:
            offset = base + sum(map(mul, firsts, strides)) if region or in_place else 0
            uses[position] += 1
            if kernel is None:
                block = sources[0]
            else:
                if renews:
                    latest[position] = (latest[position] + 1) % len(blocks)
                slot = latest[position]
                if position in self._carried:
                    assert region
                    if renews:
                        self._held[position][slot] = (offset, region)
                    slot = self._held[position].index((offset, region))
                targets.append(block := blocks[slot])
            if is_moved and region is not None:
                commands.append(Store(region, offset, block))
            elif in_place:
                offsets.append(offset)
        self._made = commands
        self.steps += 1
        return commands

    def _fed(self, position: int) -> Iterator[Command]:
        """An earlier layer computes the tile. Its writes take the buffers in the same turns."""
        if position not in self._plan.feeds:
            raise InvariantError(f"a tile of {self._plan.operands[position].name} was lost")
        for step in self._plan.feeds[position]:
            yield from self._commands(step)
