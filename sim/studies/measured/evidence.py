"""What a table really says about each fitted value."""

from collections.abc import Sequence

import numpy as np

from tilespad.sim.studies.measured.estimate import Estimator
from tilespad.sim.studies.measured.parameters import BANDWIDTH, Parameter, Values
from tilespad.sim.studies.measured.search import is_within, mean_error, residuals, slopes

_NOISE_SHARE = 0.02  # of the remaining error: a smaller gain is no reason to leave the base
_ROWS_FOR_SLOPES = 200


def simplified(
    estimator: Estimator, free: Sequence[Parameter], fitted: Values, start: Values
) -> Values:
    """`fitted`, with the base's value wherever that does as well, and a bandwidth of few digits."""
    rows = range(len(estimator.rows))
    allowed = mean_error(residuals(estimator, fitted, rows)) * (1 + _NOISE_SHARE)

    def fits(values: Values) -> bool:
        return is_within(estimator, values, rows, allowed)

    for digits in range(1, 8):
        if fits(rounded := fitted | {BANDWIDTH: float(f"{fitted[BANDWIDTH]:.{digits}g}")}):
            fitted = rounded
            break
    # Twice, since one key's return can leave another with no effect.
    for parameter in (*free, *free):
        if fits(restored := fitted | {parameter.key: start[parameter.key]}):
            fitted = restored
    return fitted


def loose_keys(estimator: Estimator, free: Sequence[Parameter], values: Values) -> set[str]:
    """The keys for which another value predicts the same cycles, alone or with other changes."""
    rows = range(len(estimator.rows))
    cycles = list(estimator.cycles(values, rows))

    def same(changed: Values) -> bool:
        return all(a == b for a, b in zip(cycles, estimator.cycles(changed, rows), strict=True))

    loose = {
        parameter.key
        for parameter in free
        if any(
            same(values | {parameter.key: other})
            for other in parameter.neighbours(values[parameter.key])
        )
    }
    costs = [parameter for parameter in free if parameter.is_cost and parameter.key not in loose]
    if len(costs) > 1:
        gradient = slopes(estimator, values, costs, rows[:_ROWS_FOR_SLOPES])
        for column, cost in enumerate(costs):
            own, others = gradient[:, column], np.delete(gradient, column, axis=1)
            if own.any() and np.allclose(others @ np.linalg.lstsq(others, own)[0], own, 0, 1e-9):
                loose.add(cost.key)
    return loose
