"""The Pareto front in three measures, without comparing every pair."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

Costs = tuple[float, ...]


def front_of(costs: Iterable[Costs]) -> set[Costs]:
    """The triples that no other matches in every measure and beats in one."""
    front = set()
    # In sorted order only an earlier triple can dominate. Of those, a staircase is enough: the
    # second measure rises along it while the third falls.
    seconds: list[float] = []
    thirds: list[float] = []
    for triple in sorted(set(costs)):
        _, second, third = triple
        below = bisect_right(seconds, second)
        if below and thirds[below - 1] <= third:
            continue
        front.add(triple)
        start = end = bisect_left(seconds, second)
        while end < len(thirds) and thirds[end] >= third:
            end += 1
        seconds[start:end], thirds[start:end] = [second], [third]
    return front
