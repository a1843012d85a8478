"""Which movements become the strides of their neighbours, and so how intermediates are laid out.

A copy goes if its result can lie inside its input, or its input inside its result. Each is decided
in turn, by the estimates for the ops whose strides would change.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tilespad._support.errors import TilespadError
from tilespad.accel.spec.hardware import Hardware
from tilespad.ops.language.patterns import Pattern, Tensor
from tilespad.sim.graph.copies import alias_across, is_movement, padded_alias
from tilespad.sim.graph.groups import Group
from tilespad.sim.graph.nodes import Graph
from tilespad.sim.graph.restriding import by_falling_stride, restrided
from tilespad.sim.graph.storage import Alias, Storage
from tilespad.sim.plan.whole_graph.ops import Op, rough_cost
from tilespad.tiling.allocation import whole_rooms
from tilespad.tiling.movement import through_lanes
from tilespad.tiling.prices import Source

_TOLERANCE = 1.03  # the estimates are rough, and a copy also takes room and energy
_NAMED_OPS = 3
_Patterns = dict[int, Pattern]  # those of a group that remain, by their first position


def laid_out(
    ops: Sequence[Op], graph: Graph, hardware: Hardware, op_of: Callable[[Group], Op]
) -> list[Op]:
    """The same ops, in which movements are views, or fewer copies, wherever that is no slower."""
    groups = [op.group for op in ops]
    movements = [group for group in groups if is_movement(group)]
    if not movements:
        return list(ops)
    layouts = _Layouts(groups, graph, _Estimates(hardware, op_of))
    # Pads come last, since only a window can take one in, and other movements may lie between.
    for group in sorted(movements, key=lambda g: not all(p.inputs for p in g.lowering.patterns)):
        if group.schedule == graph.schedule and group.schedule.staging != "copy":
            layouts.absorb(group)
    changed = [layouts.rewritten(group) for group in groups]
    return [op if new is op.group else op_of(new) for op, new in zip(ops, changed, strict=True)]


@dataclass(eq=False)
class _Holder:
    """A tensor with bytes of its own."""

    tensor: Tensor
    names: set[str] = field(default_factory=set)  # of all that lie in it
    users: dict[Group, None] = field(default_factory=dict)  # on the cores
    is_dense: bool = False  # it must stay as it is, for one who knows no strides


class _Merger(NamedTuple):
    """One holder moves into another, and some of a movement's patterns go."""

    holder: _Holder
    alias: Alias
    dropped: Sequence[int]


class _Layouts:
    def __init__(self, groups: Sequence[Group], graph: Graph, estimates: "_Estimates") -> None:
        self._estimates = estimates
        self._patterns = {group: dict(enumerate(group.lowering.patterns)) for group in groups}
        self._aliases: defaultdict[Group, dict[str, Alias]] = defaultdict(dict)
        self._absorbers: defaultdict[Group, dict[str, None]] = defaultdict(dict)
        self._holders: dict[str, _Holder] = {}
        storage = Storage(group.aliases for group in groups)
        for name, tensor in graph.tensors.items():
            behind = storage.holder(tensor)
            self._holders[name] = self._holders.setdefault(behind.name, _Holder(behind))
            self._holders[name].names.add(name)
        for name in (*graph.sources, *graph.outputs):
            self._holders[name].is_dense = True
        for group in (group for group in groups if group.placement in ("accelerator", "host")):
            takes_strides = _takes_strides(group)
            for tensor in group.inputs + group.lowering.outputs:
                if takes_strides:
                    self._holders[tensor.name].users[group] = None
                else:
                    self._holders[tensor.name].is_dense = True

    def absorb(self, movement: Group) -> None:
        """Drop each of its copies that the neighbours can do without."""
        for number in [n for n, pattern in self._patterns[movement].items() if pattern.inputs]:
            best, most = None, 0.0
            for merger in self._mergers(movement, number):
                changes = self._changes(movement, merger)
                if changes is not None and (gain := self._gain(changes)) > most:
                    best, most = (merger, changes), gain
            if best:
                self._merge(movement, *best)

    def rewritten(self, group: Group) -> Group:
        """The group itself, if nothing about it has changed."""
        patterns = tuple(self._patterns[group].values())
        if is_movement(group):
            patterns = tuple(self._estimates.quicker_way(group, pattern) for pattern in patterns)
        if patterns == group.lowering.patterns:
            return group
        group, aliases = _with_patterns(group, patterns), self._aliases.get(original := group)
        if not aliases:
            return group
        names = list(self._absorbers[original])
        listed = ", ".join(names[:_NAMED_OPS]) + ", ..." * (len(names) > _NAMED_OPS)
        reason = f"absorbed by the strides of {listed}" if names else "no element has to move"
        if patterns:
            return replace(group, aliases=aliases, reason=f"partly {reason}" if names else "")
        return replace(group, aliases=aliases, reason=reason, placement="view")

    def _mergers(self, movement: Group, number: int) -> Iterator[_Merger]:
        patterns = self._patterns[movement]
        copy, fills = patterns[number], [p for p in patterns.values() if not p.inputs]
        (read,), (written,) = copy.inputs, copy.outputs
        source, target = self._holders[read.tensor.name], self._holders[written.tensor.name]
        if source is target:
            return
        alias = alias_across(copy, written, read, source.tensor)
        if alias and (not target.is_dense or alias == Alias.of_all(source.tensor)):
            yield _Merger(target, alias, [number])
        if not source.is_dense and (alias := alias_across(copy, read, written, target.tensor)):
            yield _Merger(source, alias, [number])
        is_pad = fills and len(fills) == len(patterns) - 1 and len(movement.inputs) == 1
        if is_pad and not target.is_dense and (alias := padded_alias(copy, fills, source.tensor)):
            yield _Merger(target, alias, list(patterns))

    def _changes(self, movement: Group, merger: _Merger) -> dict[Group, _Patterns] | None:
        """The patterns of the groups that it touches; None if one cannot follow."""
        holder, alias, dropped = merger
        changes = {}
        for group in holder.users:
            patterns = changes[group] = dict(self._patterns[group])
            for number in dropped if group is movement else ():
                del patterns[number]
            for number, old in patterns.items() if alias != Alias.of_all(alias.parent) else ():
                if any(access.tensor.name in holder.names for access in old.inputs + old.outputs):
                    if (new := restrided(old, holder.names, alias)) is None:
                        return None
                    patterns[number] = new
        return changes

    def _gain(self, changes: dict[Group, _Patterns]) -> float:
        before = after = 0.0
        for group, new in changes.items():
            old = self._patterns[group]
            numbers = [n for n in old if new.get(n) is not old[n]]
            if is_movement(group):  # its patterns are independent, and may be many
                before += sum(self._estimates.of_moving(group, old[n]) for n in numbers)
                after += sum(self._estimates.of_moving(group, new[n]) for n in numbers if n in new)
            elif numbers:
                before += self._estimates.of(_with_patterns(group, tuple(old.values())))
                after += self._estimates.of(_with_patterns(group, tuple(new.values())))
        return _TOLERANCE * before - after

    def _merge(self, movement: Group, merger: _Merger, changes: dict[Group, _Patterns]) -> None:
        holder, parent = merger.holder, self._holders[merger.alias.parent.name]
        self._absorbers[movement] |= {
            group.nodes[0].name: None
            for group, patterns in changes.items()
            if group is not movement and patterns != self._patterns[group]
        }
        self._patterns |= changes
        self._aliases[movement][holder.tensor.name] = merger.alias
        self._holders |= dict.fromkeys(holder.names, parent)
        parent.names |= holder.names
        parent.users |= holder.users
        parent.is_dense |= holder.is_dense


class _Estimates:
    """Of ops alone, before there are homes. Infinite for one that cannot be tiled."""

    def __init__(self, hardware: Hardware, op_of: Callable[[Group], Op]) -> None:
        self._hardware = hardware
        self._op_of = op_of
        self._known: dict[Hashable, float] = {}

    def of(self, group: Group) -> float:
        if group.signature not in self._known:
            try:
                self._known[group.signature] = self._cost(self._op_of(group))
            except TilespadError:
                self._known[group.signature] = math.inf
        return self._known[group.signature]

    def of_moving(self, movement: Group, pattern: Pattern) -> float:
        return self.of(_with_patterns(movement, (self.quicker_way(movement, pattern),)))

    def quicker_way(self, movement: Group, pattern: Pattern) -> Pattern:
        """A copy is the DMA's work alone, or is loaded as it lies and shuffled."""
        if pattern.body is None:
            (read,) = pattern.inputs
            as_it_lies = by_falling_stride([axis for axis in read.axes if axis.stride])
            if shuffled := through_lanes(pattern, as_it_lies, self._hardware.vector.lanes):
                ways = pattern, shuffled
                return min(ways, key=lambda way: self.of(_with_patterns(movement, (way,))))
        return pattern

    def _cost(self, op: Op) -> float:
        hardware = self._hardware
        if op.group.schedule.fuse is False:  # layouts change last bits, which room must not
            cost = op.cost(lambda _: Source(), whole_rooms(hardware), hardware.cores)
        else:
            cost = rough_cost(op, hardware, hardware.cores)
        return max(hardware.host.launch_cycles, cost.cost)


def _takes_strides(group: Group) -> bool:
    """The host knows only dense tensors, and it stages copies and picks a gather's rows."""
    return (
        group.placement == "accelerator"
        and group.schedule.staging != "copy"
        and not group.lowering.check_values
    )


def _with_patterns(group: Group, patterns: tuple[Pattern, ...]) -> Group:
    return replace(group, lowering=replace(group.lowering, patterns=patterns))
