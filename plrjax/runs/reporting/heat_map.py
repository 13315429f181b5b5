"""A picture of where in a ``Box`` an agent does well."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from plrjax import Box
from plrjax.runs.reporting.curves import new_figure

_MAX_DIMENSIONS, _MAX_BINS, _LEVELS_A_CELL = 4, 16, 8


def heat_map(box: Box, levels: Mapping[str, Any], results: np.ndarray, measure: str) -> Any:
    """Draws the mean result over each pair of dimensions, or along the only dimension.

    If the box has more than four dimensions, the picture shows the four along which the result
    varies most. A level whose result is NaN is marked with a cross, and is left out of the means.
    """
    from scipy.stats import binned_statistic_dd  # Loaded late, as it is slow.

    def means(names: tuple[str, ...], bins: int) -> Any:
        points = [np.asarray(levels[x], float)[known] for x in names]
        ends = [limits[x] for x in names]
        inside = [x.clip(*pair) for x, pair in zip(points, ends, strict=True)]
        return binned_statistic_dd(inside, results[known], bins=bins, range=ends)

    known = ~np.isnan(results)
    limits = {name: ends for name, ends in box.bounds.items() if ends[0] < ends[1]}
    limits = limits or {name: (low - 1, low + 1) for name, (low, _) in box.bounds.items()}
    by_effect = sorted(limits, key=lambda name: -np.nanvar(means((name,), 4).statistic))
    names = sorted(by_effect[:_MAX_DIMENSIONS])
    panels = list(itertools.combinations(names, min(len(names), 2)))
    bins = int(np.clip((len(results) / _LEVELS_A_CELL) ** (1 / len(panels[0])), 2, _MAX_BINS))
    found = [means(panel, bins) for panel in panels]
    cells = np.concatenate([x.statistic.ravel() for x in found])
    low, high = (0, 1) if measure == "success" else (np.nanmin(cells), np.nanmax(cells))

    columns = min(len(panels), 3)
    rows = len(panels) // columns
    figure = new_figure(3.6 * columns + 1.4, 3.4 * rows + 0.4)
    axes = figure.subplots(rows, columns, squeeze=False)
    for axis, panel, (values, edges, _) in zip(axes.flat, panels, found, strict=True):
        x, y = (*edges, [0, 1])[:2]
        mesh = axis.pcolormesh(x, y, np.atleast_2d(values.T), vmin=low, vmax=high)
        crosses = [np.asarray(levels[name], float)[~known] for name in panel]
        axis.plot(*(*crosses, np.full_like(crosses[0], 0.5))[:2], "x", color="red", markersize=4)
        for label, name in zip((axis.set_xlabel, axis.set_ylabel), panel, strict=False):
            label(name, parse_math=False)
        axis.yaxis.set_visible(len(panel) > 1)
    figure.colorbar(mesh, ax=axes, label=f"mean {measure}")
    key = "" if known.all() else f"; crosses: {np.sum(~known):,} with NaN or infinite results"
    figure.suptitle(f"{len(results):,} random levels{key}", fontsize=10)
    return figure
