"""The search for the values that fit a table best.

With the DMA's shape fixed (bus, burst, slots), cycles are piecewise linear in its costs (latency,
set-up, gaps), so a few linear fits find those. Shapes are tried by jumps. Each jump is judged
after the costs have adapted to it: alone, almost any jump makes the fit worse.
"""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilespad.sim.studies.measured.estimate import Estimator, typical_effort
from tilespad.sim.studies.measured.guess import Guesser
from tilespad.sim.studies.measured.parameters import (
    BANDWIDTH,
    BURST,
    BUS,
    LATENCIES,
    OUTSTANDING,
    READ_DESCRIPTORS,
    SETUP,
    Parameter,
    Values,
)
from tilespad.sim.studies.measured.table import Transfer

Floats = NDArray[np.float64]

_MOST_EFFORT = 20_000_000
_LAST_START_SHARE = 0.65  # a later start could not be followed through
_SAMPLE_ROWS, _LEAST_SAMPLE_ROWS, _ADDED_ROWS = 32, 20, 4
_SAMPLE_EFFORT = 30_000
_MOST_GUESSES, _EFFORT_PER_GUESS = 16, 250_000  # on a hard table, one guess in five is right
_CONVINCING = 0.004  # a mean error at which guessing stops
_SMALL_CYCLES = 8
_JUMPS_FOLLOWED = 5
_CLOSE_ENOUGH = 3e-4  # a mean error that is not worth a fresh start
_EXACT, _NEARLY_RIGHT = 1e-5, 0.02
_GAIN = 0.99  # a step counts if it leaves at most this share of the error


class _Point(NamedTuple):
    error: float
    values: Values
    residuals: Floats


def residuals(estimator: Estimator, values: Values, indices: Sequence[int]) -> Floats:
    """Each row's error as a share of its measured cycles."""
    measured = np.array([estimator.rows[index].total_cycles for index in indices], np.float64)
    return np.fromiter(estimator.cycles(values, indices), np.float64) / measured - 1


def mean_error(found: Floats) -> float:
    """Absolute errors, flattened where they are large, so that a stray row does not steer."""
    return float(np.abs(np.log1p(np.maximum(found, -0.999999))).mean())


def is_within(estimator: Estimator, values: Values, indices: Sequence[int], error: float) -> bool:
    """Whether the mean error is at most `error`. It stops at the first row that rules that out."""
    left = error * len(indices) + 1e-12
    for index, cycles in zip(indices, estimator.cycles(values, indices), strict=True):
        left -= abs(math.log(max(cycles / estimator.rows[index].total_cycles, 1e-6)))
        if left < 0:
            return False
    return True


def slopes(
    estimator: Estimator, values: Values, costs: Sequence[Parameter], indices: Sequence[int]
) -> Floats:
    """Rows by costs: what one more cycle does, or one more of the present time for a byte."""
    here = residuals(estimator, values, indices)
    columns = []
    for cost in costs:
        value = values[cost.key]
        moved, step = (value / 1.05, 0.05) if cost.key == BANDWIDTH else (value + 1, 1)
        columns.append((residuals(estimator, values | {cost.key: moved}, indices) - here) / step)
    return np.stack(columns, axis=1)


def best_values(estimator: Estimator, free: Sequence[Parameter], start: Values) -> Values:
    """Search on a sample of the rows, and add to it the rows that the result gets most wrong."""
    search = _Search(estimator, free)
    everything = range(len(estimator.rows))
    found = residuals(estimator, start, everything)
    best = _Point(mean_error(found), start, found)
    # Pipelines have no formula to guess from, so the base is their best start.
    from_base = best.error < _NEARLY_RIGHT or not isinstance(estimator.rows[0].work, Transfer)
    values = start if from_base else search.fresh_start(start)
    while best.error > _EXACT:
        local = search.improved(values)
        if local.error <= 1.5 * search.at(best.values).error:
            found = residuals(estimator, local.values, everything)
            best = min(best, _Point(mean_error(found), local.values, found), key=_error)
            if estimator.effort < _MOST_EFFORT and search.widen(found, local.error):
                values = local.values
                continue
        if best.error < _CLOSE_ENOUGH or estimator.effort > _LAST_START_SHARE * _MOST_EFFORT:
            break
        values = search.fresh_start(start)
    return best.values


class _Search:
    def __init__(self, estimator: Estimator, free: Sequence[Parameter]) -> None:
        self._estimator = estimator
        self._free = free
        self._costs = [parameter for parameter in free if parameter.is_cost]
        self._no_small_costs = {p.key: int(p.least) for p in self._costs if p.is_small}
        self._limits: dict[str, int] = {}  # the most that a cost may be for now
        self._random = random.Random(0)
        self._efforts = [typical_effort(row) for row in estimator.rows]
        # An even spread of sizes. The longest rows are slow, and are left for the checks.
        by_effort = sorted(range(len(self._efforts)), key=self._efforts.__getitem__)
        quick = by_effort[: max(_SAMPLE_ROWS, 9 * len(by_effort) // 10)]
        self._sample = quick[:: max(1, len(quick) // _SAMPLE_ROWS)][::-1]
        self._guesser = None
        if isinstance(estimator.rows[0].work, Transfer):
            self._guesser = Guesser(estimator.rows, free, estimator.base.clock_mhz)
        if sum(self._efforts[index] for index in self._sample) > _SAMPLE_EFFORT:
            self._sample = by_effort[:_LEAST_SAMPLE_ROWS]

    def at(self, values: Values) -> _Point:
        found = residuals(self._estimator, values, self._sample)
        return _Point(mean_error(found), values, found)

    def widen(self, found: Floats, sample_error: float) -> bool:
        """Take in rows that are much further off than the sample is, the quick ones first."""
        wrong = [
            index
            for index in np.flatnonzero(np.abs(found) > 6 * sample_error).tolist()
            if index not in self._sample
        ]
        if len(self._sample) >= 2 * _SAMPLE_ROWS:
            return False
        wrong.sort(key=lambda index: -abs(found[index]) / self._efforts[index])
        self._sample += wrong[:_ADDED_ROWS]
        return bool(wrong)

    def fresh_start(self, start: Values) -> Values:
        """The most promising of some guesses, once its costs are fitted."""
        self._limits = dict.fromkeys(self._no_small_costs, _SMALL_CYCLES)
        if self._guesser is None:
            shapes = [p for p in self._free if p.usual and self._random.random() < 0.7]
            return start | {p.key: self._random.choice(p.usual) for p in shapes}
        points: list[_Point] = []
        least_error = math.inf
        for _ in range(_MOST_GUESSES):
            error, values = self._guesser.guess(start)
            self._estimator.effort += _EFFORT_PER_GUESS
            if error < 1.1 * least_error or not points:
                least_error = min(error, least_error)
                points.append(self._settled(self.at(values)))
                if min(error, points[-1].error) < _CONVINCING:
                    break
        return min(points, key=_error).values

    def improved(self, values: Values) -> _Point:
        """Jump until no jump helps: first with the small costs kept small, then freely."""
        point = self.at(values)
        small = {key: max(values[key], _SMALL_CYCLES) for key in self._no_small_costs}
        for limits, kinds in (
            (small, (self._shape_jumps, self._other_jumps)),
            ({}, (self._other_jumps,)),
        ):
            self._limits = limits
            point = self._settled(point)
            while point.error and self._estimator.effort < _MOST_EFFORT:
                found = (self._best_jump(point, jumps(point.values)) for jumps in kinds)
                better = next((p for p in found if p.error < _GAIN * point.error), None)
                if better is None:
                    break
                point = self._settled(better)
        return point

    def _best_jump(self, point: _Point, jumps: Iterator[Values]) -> _Point:
        gradient = self._slopes(point.values)
        tried = []
        for changes in jumps:
            if self._estimator.effort >= _MOST_EFFORT:
                break
            jumped = self.at(point.values | changes)
            if not np.array_equal(jumped.residuals, point.residuals):
                held = [list(changes) == [cost.key] for cost in self._costs]
                adapted = self._linear_fit(jumped, np.where(held, 0, gradient))
                tried.append((self._if_better(adapted, jumped.error) or jumped, changes))
        tried.sort(key=lambda entry: entry[0].error)
        best = point
        for jumped, _ in tried[:_JUMPS_FOLLOWED]:
            best = min(best, self._settled(jumped), key=_error)
        # Jumps that help singly often help together, which saves a round for each.
        for jumped, changes in tried:
            if jumped.error < _GAIN * point.error:
                best = self._if_better(best.values | changes, best.error) or best
        return best

    def _shape_jumps(self, values: Values) -> Iterator[Values]:
        for parameter in self._free:
            if parameter.usual:
                reach = len(parameter.rungs) if parameter.key == BANDWIDTH else 2
                for other in parameter.jumps(values[parameter.key], reach):
                    yield {parameter.key: other}
        # Bytes in flight over latency is a bandwidth, so each of these can stand in for another.
        traded = [p for p in self._free if p.key in (BUS, BURST, OUTSTANDING)]
        for doubled, halved in itertools.permutations(traded, 2):
            more, fewer = 2 * values[doubled.key], values[halved.key] // 2
            if fewer and more <= doubled.rungs[-1]:
                yield {doubled.key: more, halved.key: fewer}
                yield {doubled.key: more, halved.key: fewer} | self._no_small_costs
        # So can more slots with a longer latency, if the set-up is shorter by as much.
        slots = [p for p in self._free if p.key in (OUTSTANDING, READ_DESCRIPTORS)]
        latencies = [p for p in self._free if p.key in LATENCIES]
        for factor in (1 / 2, 2 / 3, 3 / 4, 4 / 3, 3 / 2, 2):
            shift = min(round(values[latencies[0].key] * (factor - 1)), values[SETUP])
            yield (
                {p.key: int(min(max(round(values[p.key] * factor), 1), p.most)) for p in slots}
                | {p.key: int(max(values[p.key] + shift, p.least)) for p in latencies}
                | {SETUP: values[SETUP] - shift}
            )

    def _other_jumps(self, values: Values) -> Iterator[Values]:
        for parameter in self._free:
            value = values[parameter.key]
            jumps = [] if parameter.usual else parameter.jumps(value, 2 if parameter.is_cost else 4)
            for other in dict.fromkeys(parameter.neighbours(value) + jumps):
                if parameter.key not in self._limits or other <= self._limits[parameter.key]:
                    yield {parameter.key: other}

    def _slopes(self, values: Values) -> Floats:
        return slopes(self._estimator, values, self._costs, self._sample)

    def _if_better(self, values: Values, error: float) -> _Point | None:
        if is_within(self._estimator, values, self._sample, error):
            point = self.at(values)
            return point if point.error < error else None
        return None

    def _settled(self, point: _Point) -> _Point:
        """Fit the costs, for as long as that helps."""
        while point.error and self._estimator.effort < _MOST_EFFORT:
            gradient = self._slopes(point.values)
            for share in (1, 0.4):
                fit = self._linear_fit(point, gradient, share)
                if moved := self._if_better(fit, _GAIN * point.error):
                    point = moved
                    break
            else:
                break
        return point

    def _linear_fit(self, point: _Point, gradient: Floats, share: float = 1) -> Values:
        """The costs with the least absolute error, if cycles were linear in them."""
        self._estimator.effort += 1000
        values, left = dict(point.values), share * point.residuals
        moving = np.flatnonzero(np.abs(gradient).sum(axis=0)).tolist()
        # The flattening of `mean_error`, to first order.
        scale = 1 / np.maximum(1 + point.residuals, 1)
        weights = scale
        for _ in range(4):
            steps = _least_squares(gradient[:, moving], left, weights)
            weights = scale / np.sqrt(scale * np.abs(left + gradient[:, moving] @ steps) + 1e-3)
        # Costs are whole and bounded, so fix one at a time and let the others make up for it:
        # first any that leaves its range, then the one whose rounding matters most.
        influence = np.linalg.norm(gradient, axis=0)
        while moving:
            steps = _least_squares(gradient[:, moving], left, weights)
            options = []
            for column, step in zip(moving, steps.tolist(), strict=True):
                cost = self._costs[column]
                value = values[cost.key]
                if cost.key == BANDWIDTH:
                    new = min(max(value / max(1 + step, 0.25), cost.least), cost.most)
                    options.append((step < -0.75, 0.0, column, new, value / new - 1))
                else:
                    most = self._limits.get(cost.key, cost.most)
                    new = int(min(max(round(value + step), cost.least), most))
                    outside = new != round(value + step)
                    options.append((outside, influence[column], column, new, new - value))
            *_, column, new, step = max(options)
            values[self._costs[column].key] = new
            left = left + step * gradient[:, column]
            moving.remove(column)
        return values


def _error(point: _Point) -> float:
    return point.error


def _least_squares(gradient: Floats, found: Floats, weights: Floats) -> Floats:
    """Slightly damped, so that costs which the rows cannot tell apart move little."""
    weighted = gradient * weights[:, None]
    normal = weighted.T @ weighted
    normal += np.diag(1e-6 * np.diag(normal) + 1e-30)
    return np.asarray(np.linalg.solve(normal, -weighted.T @ (found * weights)), np.float64)
