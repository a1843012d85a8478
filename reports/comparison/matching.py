"""Several runs against the first: their ops matched up, and their speed-ups."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tilespad.reports.common.wording import PHASES, Document
from tilespad.reports.run.groups import fusions
from tilespad.reports.run.settings import OpKey, keyed_ops


class Run(NamedTuple):
    """A result, and what the comparison calls it."""

    letter: str
    name: str
    result: Document


class Match(NamedTuple):
    """An op in every run, or several ops that some run fuses and so cannot time apart."""

    keys: list[OpKey]
    ops: list[list[Document]]  # for each run, those of them that it has

    @property
    def name(self) -> str:
        """A repeated name is numbered from its second use."""
        return " + ".join(f"{name} #{n + 1}" if n else name for name, n in self.keys)

    def cycles(self, run: int) -> dict[str, int]:
        """By phase, and "total"."""
        return {key: sum(op["cycles"][key] for op in self.ops[run]) for key in (*PHASES, "total")}

    def is_whole(self, run: int) -> bool:
        """Whether the run has every one of the ops."""
        return len(self.ops[run]) == len(self.keys)

    def is_same_work(self, run: int) -> bool:
        """Whether the run's ops have the types and tensors of the first run's."""
        return list(map(_work, self.ops[run])) == list(map(_work, self.ops[0]))


def lettered(named: Sequence[tuple[str, Document]]) -> list[Run]:
    """At most 26."""
    return [Run(chr(ord("A") + n), name, result) for n, (name, result) in enumerate(named)]


def has_one_clock(runs: Sequence[Run]) -> bool:
    """Only then can cycles stand for time."""
    return len({run.result["hardware"]["clock_mhz"] for run in runs}) == 1


def speedup(runs: Sequence[Run], run: int, first_cycles: int, cycles: int) -> float | None:
    """A ratio of times, since clocks may differ. None if either took no time."""
    first_clock, clock = (runs[n].result["hardware"]["clock_mhz"] for n in (0, run))
    return first_cycles / cycles * (clock / first_clock) if first_cycles and cycles else None


def op_speedup(runs: Sequence[Run], run: int, match: Match, phase: str = "total") -> float | None:
    """None also if either run lacks one of the ops."""
    if not (match.is_whole(0) and match.is_whole(run)):
        return None
    return speedup(runs, run, match.cycles(0)[phase], match.cycles(run)[phase])


def matched_ops(runs: Sequence[Run]) -> list[Match]:
    """In the first run's order, then those that only later runs have."""
    keyed = [dict(keyed_ops(run.result["ops"])) for run in runs]
    group_of = {key: [key] for ops in keyed for key in ops}
    for ops in keyed:
        keys = list(ops)
        for member, leader in fusions(list(ops.values())):
            if (group := group_of[keys[leader]]) is not (joining := group_of[keys[member]]):
                group += joining
                group_of.update(dict.fromkeys(joining, group))
    ordered: dict[OpKey, list[OpKey]] = {}
    for key, group in group_of.items():
        ordered.setdefault(group[0], []).append(key)
    return [
        Match(keys, [[ops[key] for key in keys if key in ops] for ops in keyed])
        for keys in ordered.values()
    ]


def _work(op: Document) -> tuple[str, list[Any]]:
    return op["op"], [(t["shape"], t["dtype"]) for t in (*op["inputs"], *op["outputs"])]
