"""The frame of a picture of what a run taught, with the arrays of its method's ``snapshot``."""

from typing import Any

import numpy as np

from plrjax.runs.reporting.curves import new_figure, of_first_seed, style_against_steps
from plrjax.runs.storage.logs import Logs, Row, thinned

_MAX_TIMES, _MAX_ARRAYS, _MAX_LINES, _NUM_COLUMNS = 50, 12, 6, 3
_HEIGHT = 2.8  # Of a row of panels, in inches.


def new_sheet(run: Logs, setting: int, subject: str, heights: list[float]) -> tuple[Any, list[Any]]:
    """Returns a titled figure, and an empty strip of it for each of the heights, in inches.

    Below those strips, the figure has a panel for each array in the first seed's snapshots.
    """
    rows = thinned(of_first_seed(run, setting, run.snapshots()), _MAX_TIMES)
    names = [k for row in rows[-1:] for k, x in row["arrays"].items() if np.size(x)][:_MAX_ARRAYS]
    groups = [names[i : i + _NUM_COLUMNS] for i in range(0, len(names), _NUM_COLUMNS)]
    all_heights = heights + [_HEIGHT] * len(groups)
    figure = new_figure(11, sum(all_heights) + 0.6)
    figure.suptitle(f"{run.config.preset}, {run.config.curriculum}: {subject}", fontsize=10)
    if not all_heights:
        return figure, []
    strips = figure.subfigures(len(all_heights), height_ratios=all_heights, squeeze=False)[:, 0]
    for strip, group in zip(strips[len(heights) :], groups, strict=True):
        for axis, name in zip(strip.subplots(1, len(group), squeeze=False)[0], group, strict=True):
            _draw(axis, name, [row for row in rows if name in row["arrays"]])
    return figure, list(strips[: len(heights)])


def _draw(axis: Any, name: str, rows: list[Row]) -> None:
    """Draws a few numbers as lines, a vector as colours over time, and a matrix as it ended."""
    steps = [row["env_steps"] for row in rows]
    values = np.array([row["arrays"][name] for row in rows], float)
    if values[0].size <= _MAX_LINES:
        axis.plot(steps, values.reshape(len(rows), -1), marker="o", markersize=3)
        axis.legend(range(values[0].size), frameon=False).set_visible(values[0].size > 1)
        style_against_steps(axis, name)
    elif values.ndim == 2:
        entries = np.arange(values.shape[1])
        mesh = axis.pcolormesh(steps, entries, values.T, shading="nearest", rasterized=True)
        axis.figure.colorbar(mesh)
        style_against_steps(axis, name)
    else:
        image = axis.imshow(values[-1].reshape(values.shape[1], -1), aspect="auto")
        axis.figure.colorbar(image)
        axis.set_title(f"{name}, at update {rows[-1]['update']:,}", fontsize=9, parse_math=False)
    axis.locator_params("y", integer=values[0].size > _MAX_LINES)
