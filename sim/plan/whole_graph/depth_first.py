"""Which layers run depth first, as chains whose intermediates never leave the core."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from tilespad._support.errors import TilespadError, located
from tilespad.accel.isa.dtypes import Array, converted
from tilespad.accel.spec.memories import own_memories, pools_of
from tilespad.ops.language.patterns import Lowering, Tensor
from tilespad.sim.graph.groups import Group
from tilespad.sim.plan.mapping.mapper import Mapper
from tilespad.sim.plan.mapping.ops import Cost, Op
from tilespad.sim.plan.mapping.shortlist import is_tile_open
from tilespad.sim.plan.mapping.trials import TIE
from tilespad.sim.plan.mapping.variants import Variants
from tilespad.tiling.allocation import whole_rooms
from tilespad.tiling.chain import ChainTiler, obstacle
from tilespad.tiling.grid import Grid
from tilespad.tiling.prices import Source
from tilespad.tiling.tile_table import uncut_kernel_cycles
from tilespad.tiling.tiler import Tiler
from tilespad.tiling.tilers import tiler_for

_Link = tuple[Sequence[Op], Op]  # some layers, and the op that they become
_MOST_LAYERS = 8
_MOST_MISSES = 2  # longer chains in a row that gain nothing
_LARGE = 0.1  # of a core's largest SRAM
_FOR_HOMES = 0.55  # of an SRAM, since neighbours want theirs too
# With few ops, a chain in doubt is better offered: the plan without chains is simulated too.
_DRAM_WEIGHTS = {False: 0.08, True: 0.25}
# A chain is priced only if it could win with so many times the cycles of its uncut kernels.
_SLACKS = {False: 1.03, True: TIE}


@dataclass(frozen=True, eq=False)
class Chain(Group):
    """Its nodes are those of its layers."""

    chained: tuple[Group, ...] = ()

    @property
    def layers(self) -> Sequence[Group]:
        """From the first to the last."""
        return self.chained

    def reference(
        self, values: Mapping[str, Array], lost: Counter[str] | None = None
    ) -> list[Array]:
        """Each layer rounds its result, as it would on its own, but none overflows."""
        known = {tensor.name: values[tensor.name] for tensor in self.inputs}
        for layer in self.chained[:-1]:
            (tensor,), (exact,) = layer.lowering.outputs, layer.reference(known, lost)
            rounded = converted(exact, tensor.dtype)
            is_float = exact.dtype.kind == "f"
            known[tensor.name] = (
                np.where(np.isinf(rounded), exact, rounded) if is_float else rounded
            )
        return self.chained[-1].reference(known, lost)


def chained(
    ops: Sequence[Op], outputs: Sequence[str], variants: Variants, *, only_pinned: bool = False
) -> list[Op]:
    """The ops, with each run of layers cut into the chains that are estimated to cost least."""
    chainer = _Chainer(ops, outputs, variants, only_pinned)
    feeders = {op: feeder for op in ops if (feeder := chainer.feeder_of(op))}
    for op in ops:
        if op.group.schedule.mapping.depth_first and op not in feeders.values():
            with located(op.group.nodes[0].label):
                raise op.group.schedule.mapping.unmet("depth_first", chainer.obstacles[op])
    replaced: dict[Op, Op | None] = {}
    fed = set(feeders.values())
    for last in (op for op in feeders if op not in fed):
        run = [last]
        while run[0] in feeders:
            run.insert(0, feeders[run[0]])
        for layers, op in chainer.cut(run):
            replaced |= dict.fromkeys(layers) | {layers[-1]: op}
    return [found for op in ops if (found := replaced.get(op, op))]


class _Chainer:
    def __init__(
        self, ops: Sequence[Op], outputs: Sequence[str], variants: Variants, only_pinned: bool
    ) -> None:
        hardware = self._hardware = variants.hardware
        self._variants, self._only_pinned = variants, only_pinned
        self._producers = {t.name: op for op in ops if op.tilers for t in op.group.lowering.outputs}
        self._readers = Counter(tensor.name for op in ops for tensor in op.group.inputs)
        self._readers.update(dict.fromkeys(outputs, 2))
        self._outputs = set(outputs)
        self._pools = pools_of(hardware, hardware.cores)
        self._mappers: dict[Hashable, Mapper] = {}
        self._cost, self._chain_tiler = cache(self._cost_of), cache(self._joined)
        self._tiler = cache(self._tiler_of)
        alone = (
            "its result, after any elementwise ops that are fused into it, must have one reader "
            "on the accelerator and be no output"
        )
        self.obstacles = dict.fromkeys(ops, alone)

    def feeder_of(self, op: Op) -> Op | None:
        """Of the layers that could be computed inside it, the pinned one or the largest."""
        found = []
        for tensor in op.group.inputs if op.tilers else ():
            feeder = self._producers.get(tensor.name)
            if feeder and self._readers[tensor.name] == 1 and self._is_wanted(feeder, tensor):
                self.obstacles[feeder] = self._obstacle(feeder, op)
                if not self.obstacles[feeder]:
                    self.obstacles[feeder] = "its reader can have only one input computed"
                    found.append((_is_pinned(feeder), tensor.size_bytes, feeder))
        return max(found, key=lambda entry: entry[:2])[2] if found else None

    def cut(self, run: Sequence[Op]) -> list[_Link]:
        """By dynamic programming over where the last chain starts."""
        best: list[tuple[float, list[_Link]]] = [(0, [])]
        slack = _SLACKS[self._variants.effort.is_careful]
        for end in range(1, len(run) + 1):
            least: tuple[float, list[_Link]] = (math.inf, [])
            misses = 0
            for start in reversed(range(end)):
                layers, (before, links) = tuple(run[start:end]), best[start]
                if start and _is_pinned(run[start - 1]):
                    continue
                if least[1] and (misses == _MOST_MISSES or len(layers) > _MOST_LAYERS):
                    break
                # A chain can save its layers' transfers, but not their kernels.
                kernel_cycles = sum(self._cost(layer).kernel_cycles for layer in layers)
                cost = before + kernel_cycles * TIE
                try:
                    if cost < least[0] and len(layers) > 1:
                        cost = before + uncut_kernel_cycles(self._chain_tiler(layers)) * slack
                    if cost < least[0] and least[1] and not _may_fit(self._chain_tiler(layers)):
                        break
                    if cost < least[0]:
                        op = self._op_of(layers)
                        cost = before + self._cost(op).cost * (TIE if len(layers) > 1 else 1)
                except TilespadError:
                    if least[1] or _is_pinned(layers[-1]):
                        break
                    raise
                misses = 0 if cost < least[0] else misses + 1
                least = least if misses else (cost, [*links, (layers, op)])
            best.append(least)
        return best[-1][1]

    def _is_wanted(self, feeder: Op, tensor: Tensor) -> bool:
        pins = feeder.group.schedule.mapping
        if pins.depth_first or self._only_pinned or set(pins.keys) - {"unit"}:
            return bool(pins.depth_first)
        # Even one that a shared SRAM could hold is worth a chain, which spares it the DMA.
        own_bytes = max(memory.size_bytes for memory in own_memories(self._hardware))
        return tensor.size_bytes > _LARGE * own_bytes * bool(self._pools)

    def _obstacle(self, feeder: Op, reader: Op) -> str:
        for op in (feeder, reader):
            schedule = op.group.schedule
            if (
                schedule.fuse is False
                or schedule.staging == "copy"
                or not is_tile_open(op.tilers[0])
            ):
                return "schedule.fuse, staging or tile rules that out; leave them to the planner"
            if len(op.group.lowering.patterns) > 1 or (schedule.mapping and len(op.tilers) > 1):
                return "it or its reader runs in several stages"
        if feeder.group.lowering.outputs[0].name in reader.group.schedule.mapping.keep:
            return "its reader is pinned to load it"
        if feeder.group.lowering.tables and reader.group.lowering.tables:
            return "both it and its reader have tables of their own"
        tilers = self._tiler(feeder, None), self._tiler(reader, feeder)
        if any(tiler.schedule.mapping.loops - tiler.named.keys() for tiler in tilers):
            return "an elementwise op in a chain is not cut flat; pin its axes instead"
        return obstacle(*tilers)

    def _tiler_of(self, op: Op, feeder: Op | None) -> Tiler:
        group, fed = op.group, feeder.group.lowering.outputs[0].name if feeder else ""
        (pattern,) = group.lowering.patterns
        return tiler_for(pattern, self._hardware, group.schedule, unit=op.tilers[0].unit, fed=fed)

    def _joined(self, layers: tuple[Op, ...]) -> Tiler:
        if len(layers) == 1:
            return self._tiler(layers[0], None)
        return ChainTiler(self._chain_tiler(layers[:-1]), self._tiler(layers[-1], layers[-2]))

    def _op_of(self, layers: tuple[Op, ...]) -> Op:
        if len(layers) == 1:
            return layers[0]
        groups = tuple(op.group for op in layers)
        lowering = Lowering(
            groups[-1].lowering.outputs,
            tuple(group.lowering.patterns[0] for group in groups),
            tables={t: make for group in groups for t, make in group.lowering.tables.items()},
        )
        nodes = tuple(node for group in groups for node in group.nodes)
        reason = f"{len(groups)} layers run depth first, and {nodes[0].name} has the cycles of all"
        chain = Chain(nodes, lowering, "accelerator", reason, chained=groups)
        tiler = self._chain_tiler(layers)
        is_pinned = any(group.schedule.mapping for group in groups)
        key = groups if is_pinned else (chain.signature, *(group.signature for group in groups))
        if key not in self._mappers:
            with located(" and ".join(group.nodes[0].label for group in groups)):
                self._mappers[key] = self._variants.mapper_of(tiler)
        return Op(chain, [tiler], [self._mappers[key]])

    def _cost_of(self, op: Op) -> Cost:
        """With its intermediates in the DRAM, or as far as they fit in one of the SRAMs."""
        cores, rooms = self._hardware.cores, whole_rooms(self._hardware)
        weight = _DRAM_WEIGHTS[self._variants.effort.is_careful]
        costs = [op.cost(lambda _: Source(), rooms, cores, weight)]
        sizes = {
            operand.name: operand.access.tensor.size_bytes
            for operand in op.operands()
            if operand.name in self._producers and operand.name not in self._outputs
        }
        for memory in self._pools if sizes else ():
            sources, left = defaultdict[str, Source](Source), _FOR_HOMES * memory.size_bytes
            for name in sorted(sizes, key=sizes.__getitem__):
                sources[name] = Source.of(memory, left / sizes[name])
                left -= sources[name].share * sizes[name]
            taken = round(_FOR_HOMES * memory.size_bytes - left)
            smaller = [
                room._replace(size_bytes=room.size_bytes - taken * (room.memory == memory.name))
                for room in rooms
            ]
            costs.append(op.cost(sources.__getitem__, smaller, cores, weight))
        least = min(costs, key=lambda cost: cost.cost)
        return least._replace(cost=max(least.cost, self._hardware.host.launch_cycles))


def _may_fit(tiler: Tiler) -> bool:
    """False if not even single elements do, with the sums cut or whole."""
    least = [size if loop in tiler.whole else 1 for loop, size in enumerate(tiler.loops)]
    uncut = [tiler.loops[loop] if loop in tiler.reduced else n for loop, n in enumerate(least)]
    return bool(Grid.of_tiles(tiler, [tuple(least), tuple(uncut)]).may_fit(tiler, 1).any())


def _is_pinned(op: Op) -> bool:
    return bool(op.group.schedule.mapping.depth_first)
