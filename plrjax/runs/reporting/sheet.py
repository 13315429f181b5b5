"""A picture of what a run taught: its top levels over time, and what kind they were."""

import os
from typing import Any

import numpy as np

from plrjax._core import checks
from plrjax.envs import maze
from plrjax.runs.options import sweeps
from plrjax.runs.problems import is_seed
from plrjax.runs.reporting.curves import style_against_steps
from plrjax.runs.reporting.forecast_sheet import draw_forecasts
from plrjax.runs.reporting.snapshot_sheet import new_sheet
from plrjax.runs.reporting.teacher_sheet import teacher_figure
from plrjax.runs.storage.logs import Logs, Row, thinned
from plrjax.runs.storage.run import Run

_NUM_ROWS, _NUM_COLUMNS = 6, 8
_MAX_MEASURES, _MAX_SEEDS, _MAX_TIMES = 4, 10, 50
_LABELS = ("level", "task", "id", "index")  # Such integers name a level, and have no mean.


def plot_levels(run: Run, path: str | os.PathLike[str], *, setting: int = 0) -> None:
    """Saves a picture of what a run taught.

    The picture has the measures of the top levels against steps, with a dot for each level and a
    line for each seed. For mazes, a sheet above them shows the first seed's best mazes at up to six
    times. For a teacher over a box, the picture is of the first seed's draws over time. Rows below
    show a model's forecasts, and any other arrays of the method's ``snapshot``.

    Args:
        run: A run with logs of its own, and so not the outer run of a sweep of names or sizes.
        path: The file to write, whose suffix chooses the format.
        setting: The index of the setting to show, in a sweep of floats.
    """
    if run.runs:
        raise ValueError(f"{run.folder} has several runs; give one of its Run.runs")
    checks.size("setting", setting, minimum=0, maximum=len(sweeps.settings(run.config)) - 1)
    level_figure(run, setting).savefig(path, dpi=110)


def level_figure(run: Logs, setting: int) -> Any:
    if next(run.lessons(), None):
        return teacher_figure(run, setting)
    snapshots = thinned(
        (
            row
            for row in run.levels()
            if row["top"]
            and row.get("setting", 0) == setting
            and row["seed"] < run.config.first_seed + _MAX_SEEDS
        ),
        _MAX_TIMES,
    )
    drawable = [
        row
        for row in snapshots
        if row["seed"] == run.config.first_seed and isinstance(row["top"][0]["level"], str)
    ]
    times = np.linspace(0, len(drawable) - 1, min(len(drawable), _NUM_ROWS)).round().astype(int)
    measures = snapshots[0]["top"][0]["measures"] if snapshots else {}
    names = [name for name in measures if not is_seed(name)][:_MAX_MEASURES]
    if snapshots and not (names or drawable):
        subject = "its levels are seeds, which say nothing of what it taught"
        subject = "its method's own arrays" if next(run.snapshots(), None) else subject
        return new_sheet(run, setting, subject, [])[0]
    forecasts = [x for x in snapshots if "forecast" in x and x["seed"] == run.config.first_seed]
    heights = [1.45] * len(times) + [2.8] * (1 + bool(forecasts))
    figure, strips = new_sheet(run, setting, _subject(snapshots), heights)
    if forecasts:
        draw_forecasts(strips.pop(), run, forecasts, names)
    bottom = strips.pop()
    for strip, time in zip(strips, times, strict=True):
        _draw_mazes(strip, drawable[time])
    if names:
        _draw_measures(bottom, snapshots, names)
    return figure


def _subject(snapshots: list[Row]) -> str:
    if not snapshots:
        return "no level has a score yet"
    scored = snapshots[0]["top"][0]["score"] is not None
    return "the levels with the highest scores" if scored else "levels in play"


def _draw_mazes(strip: Any, snapshot: Row) -> None:
    axes = strip.subplots(1, _NUM_COLUMNS)
    for axis in axes:
        axis.set(xticks=[], yticks=[], frame_on=False)
    axes[0].set_ylabel(f"update {snapshot['update']:,}")
    entries = snapshot["top"][:_NUM_COLUMNS]
    images = np.asarray(maze.render(maze.from_text("\n".join(e["level"] for e in entries)), 10))
    for axis, entry, image in zip(axes, entries, images, strict=False):
        walls, length = (entry["measures"][name] for name in ("walls", "path_length"))
        axis.imshow(image)
        path = "no path" if length is None else f"path {length:.0f}"
        axis.set_title(f"{walls} walls, {path}", fontsize=8, pad=3)


def _draw_measures(panel: Any, snapshots: list[Row], names: list[str]) -> None:
    for axis, name in zip(panel.subplots(1, len(names), squeeze=False).flat, names, strict=True):
        means: dict[int, list[tuple[int, float]]] = {}
        dots = []
        for row in snapshots:
            values = [e["measures"][name] for e in row["top"] if e["measures"][name] is not None]
            dots += [(row["env_steps"], value) for value in values if not isinstance(value, bool)]
            if values:
                means.setdefault(row["seed"], []).append((row["env_steps"], np.mean(values)))
        axis.plot(*np.reshape(dots, (-1, 2)).T, ".", color="0.6", markersize=3, alpha=0.4)
        is_label = name.rpartition(".")[2] in _LABELS and all(type(y) is int for _, y in dots)
        for points in () if is_label else means.values():
            axis.plot(*np.transpose(points), marker="o", markersize=3)
        style_against_steps(axis, name.replace("_", " "))
