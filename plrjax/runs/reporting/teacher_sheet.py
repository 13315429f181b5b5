"""A picture of what a teacher taught: its draws over time, and its mixtures or its bounds."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from plrjax.runs.reporting.curves import of_first_seed, style_against_steps
from plrjax.runs.reporting.snapshot_sheet import new_sheet
from plrjax.runs.storage.logs import Logs, Row, thinned

Box = dict[str, list[float]]

_MAX_DIMENSIONS, _MAX_PAIRS, _MAX_UPDATES = 4, 3, 250
_NUM_TIMES = 5
_CHOSEN, _UNIFORM, _OUTLINE = "C0", "0.7", "C3"


def teacher_figure(run: Logs, setting: int) -> Any:
    """Draws the first seed's levels: each dimension against steps, and each pair at five times."""
    draws = _draws(run, setting)
    box = draws[0].get("box") if draws else None
    if not box:
        return new_sheet(run, setting, "no draws are logged", [])[0]
    names = list(box)[:_MAX_DIMENSIONS]
    pairs = list(itertools.combinations(names, 2))[:_MAX_PAIRS]
    has_bounds = any(f"curriculum/{word}/{names[0]}" in draws[0] for word in ("low", "std"))

    heights = [2.8] + [2.5] * len(pairs)
    key = "grey: uniform; blue: from the mixture; red: its parts at 2 sigma, darker if drawn more"
    if f"curriculum/std/{names[0]}" in draws[0]:
        key = "red: 2 standard deviations on either side of the mean"
    elif has_bounds:
        key = "grey: uniform; blue: pinned to a bound; red: the bounds"
    elif not any("mixture" in row for row in draws):
        key = "each dot is a level"
    title = f"draws of seed {run.config.first_seed}\n{key}"
    figure, (top, *strips) = new_sheet(run, setting, title, heights)
    for axis, name in zip(top.subplots(1, len(names), squeeze=False).flat, names, strict=True):
        steps = np.concatenate([[row["env_steps"]] * len(row["origin"]) for row in draws])
        _scatter(axis, steps, _values(draws, name), draws, size=3)
        if has_bounds:
            bounds = [_bounds(row, name) for row in draws]
            axis.plot([row["env_steps"] for row in draws], bounds, color=_OUTLINE)
        axis.set_ylim(*_limits(box, name))
        style_against_steps(axis, name)
    for strip, pair in zip(strips, pairs, strict=True):
        _draw_times(strip, box, pair, draws, has_bounds)
    return figure


def _draws(run: Logs, setting: int) -> list[Row]:
    """Returns the first seed's lessons, each with its metrics and the mixture then in force."""

    def with_mixtures(rows: Iterable[Row]) -> Iterator[Row]:
        latest: Row = {}
        for row in rows:
            if "mixture" in row:
                latest = {"mixture": row["mixture"], "fitted": row["update"]}
            if row["origin"] or "mixture" in row:
                yield row | latest

    lessons, rows = (of_first_seed(run, setting, x) for x in (run.lessons(), run.metrics()))
    draws = {row["update"]: row for row in thinned(with_mixtures(lessons), _MAX_UPDATES)}
    return [_as_alone(row) | draws[row["update"]] for row in rows if row["update"] in draws]


def _as_alone(row: Row) -> Row:
    """Names the metrics of a teacher's outline as if it were no part of a combination."""
    outline = r"^curriculum/(?:[^/]+/)*?(low|high|mean|std)/"
    return {re.sub(outline, r"curriculum/\1/", name): x for name, x in row.items()}


def _draw_times(
    strip: Any, box: Box, pair: tuple[str, str], draws: list[Row], has_bounds: bool
) -> None:
    """Draws panels, each with the teacher's outline at one update and the draws that followed."""
    from matplotlib.patches import Rectangle

    fits = np.flatnonzero(np.diff([0, *(row.get("fitted", 0) for row in draws)])).tolist()
    starts = fits or list(range(len(draws)))
    times = np.unique(np.linspace(0, len(starts) - 1, _NUM_TIMES).round().astype(int))
    axes = strip.subplots(1, _NUM_TIMES, sharex=True, sharey=True)
    for axis in axes[len(times) :]:
        axis.set_visible(False)
    for axis, time in zip(axes, times, strict=False):
        first = starts[time]
        last = starts[time + 1] if time + 1 < len(starts) else len(draws)
        row, drawn = draws[first], draws[first + 1 : last + 1] or draws[first:]
        _scatter(axis, _values(drawn, pair[0]), _values(drawn, pair[1]), drawn, size=8)
        if has_bounds:
            low, high = np.transpose([_bounds(row, name) for name in pair])
            axis.add_patch(Rectangle(tuple(low), *(high - low), fill=False, color=_OUTLINE))
        _draw_mixture(axis, row.get("mixture", []), [list(box).index(name) for name in pair])
        axis.set(xlim=_limits(box, pair[0]), ylim=_limits(box, pair[1]))
        axis.set_xlabel(pair[0], parse_math=False)
        axis.set_title(f"update {row['update']:,}", fontsize=9)
        axis.locator_params(nbins=3)
    axes[0].set_ylabel(pair[1], parse_math=False)


def _draw_mixture(axis: Any, components: list[Row], dims: list[int]) -> None:
    angles = np.linspace(0, 2 * np.pi, 60)
    circle = np.array([np.cos(angles), np.sin(angles)])
    top = max((component["probability"] for component in components), default=1)
    for component in components:
        variances, directions = np.linalg.eigh(
            np.array(component["covariance"])[np.ix_(dims, dims)]
        )
        outline = directions * 2 * np.sqrt(variances.clip(0)) @ circle
        centre = np.array(component["mean"])[dims, None]
        axis.plot(*centre + outline, color=_OUTLINE, alpha=max(component["probability"] / top, 0.1))


def _scatter(axis: Any, x: np.ndarray, y: np.ndarray, draws: list[Row], size: float) -> None:
    is_chosen = np.concatenate([row["origin"] for row in draws]) >= 0
    for rows, colour in ((~is_chosen, _UNIFORM), (is_chosen, _CHOSEN)):
        axis.scatter(x[rows], y[rows], s=size, color=colour, alpha=0.6, linewidths=0)


def _values(draws: list[Row], name: str) -> np.ndarray:
    return np.concatenate([row["levels"][name] for row in draws])


def _bounds(row: Row, name: str) -> list[float]:
    """Returns a dimension's logged bounds, or two standard deviations around its logged mean."""
    if (std := row.get(f"curriculum/std/{name}")) is not None:
        return [row[f"curriculum/mean/{name}"] + side * std for side in (-2, 2)]
    return [row[f"curriculum/{side}/{name}"] for side in ("low", "high")]


def _limits(box: Box, name: str) -> tuple[float, float]:
    low, high = box[name]
    margin = 0.04 * (high - low) or 1.0
    return low - margin, high + margin
