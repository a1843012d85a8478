"""Names beside the points of a figure, clear of each other and, where they can be, of the points."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

Spot = tuple[float, float]

_MOST_NAMED, _MOST_TRIED = 8, 60
_FONT_POINTS = 8
_CHARACTER_POINTS = 4.9
_FILLED_SHARE = 0.82  # of its cell, that a panel takes once it is laid out
_RISES = [sign * 11 * n for n in range(1, 12) for sign in (-1, 1)]
_LEAST_APART_POINTS = 3


def name_points(axes: Axes, names: Mapping[Spot, str], spots: Sequence[Spot]) -> None:
    """The first get the nearest places, and one on top of another gets none. Set the limits first."""
    figure = axes.get_figure()
    assert figure is not None
    width, height = np.array(figure.bbox.size) * 72 / figure.dpi * _FILLED_SHARE
    size = np.array([width / len(figure.axes), height * _FILLED_SHARE])
    to_shares = axes.transData + axes.transAxes.inverted()
    marks, taken = to_shares.transform(spots) * size, list[Bbox]()
    named = np.empty((0, 2))
    for spot, name in itertools.islice(names.items(), _MOST_TRIED):
        x, y = at = to_shares.transform(spot) * size
        if len(taken) == _MOST_NAMED or (np.hypot(*(named - at).T) < _LEAST_APART_POINTS).any():
            continue
        wide = len(name) * _CHARACTER_POINTS
        lefts = [min(max(0, left), size[0] - wide) for left in (x + 10, x - 10 - wide)]
        boxes = [
            Bbox.from_bounds(left, y + rise - 5, wide, 10) for rise in _RISES for left in lefts
        ]
        free = [b for b in boxes if b.y0 >= 0 and b.y1 <= size[1] and not b.count_overlaps(taken)]
        if not free:
            continue
        box = min(free, key=lambda box: bool(box.padded(4).count_contains(marks)))
        taken.append(box)
        named = np.vstack([named, at])
        axes.annotate(
            name,
            spot,
            (box.x0 + wide / 2 - x, box.y0 + 5 - y),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=_FONT_POINTS,
            arrowprops={"arrowstyle": "-", "color": "#888888", "lw": 0.6},
            annotation_clip=False,
            in_layout=False,
        )
