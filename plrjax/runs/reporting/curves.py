"""A run's learning curves, and the look that its other pictures share."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from plrjax.runs.options import sweeps
from plrjax.runs.reporting.measures import Judging
from plrjax.runs.storage import logs
from plrjax.runs.storage.logs import Logs, Row
from plrjax.runs.storage.run import Run, by_setting, opened_up
from plrjax.saving.files import PathName

MAX_CURVES = 10  # As many as there are colours.


def plot_curves(runs: Sequence[Run], path: PathName) -> None:
    """Saves a picture of the held-out measure against environment steps, scouted ones included.

    The mean over seeds is drawn bold, and each seed faint. If there are more than ten runs or
    settings, the picture shows the ten that end highest.

    Args:
        runs: The runs to compare, as ``train`` or ``load`` returns them.
        path: The file to write. Its suffix, such as ``.png`` or ``.pdf``, sets the format.
    """
    runs, figure = opened_up(runs), new_figure(9, 3.6)
    figure.suptitle(", ".join(dict.fromkeys(run.config.preset for run in runs)))
    judging = Judging.of_runs(runs)
    names = (f"eval/{name}" for name in judging.pair)
    panels = dict(zip(names, ("All held-out levels", "Worst 10% of them"), strict=True))
    axes = figure.subplots(1, 2, sharey=True)
    groups = by_setting(runs, [run.evaluations() for run in runs], sweeps.describe)
    if len(groups) > MAX_CURVES:
        groups = sorted(groups, key=lambda group: -_last(group[1], judging.measure))[:MAX_CURVES]
    for i, (label, rows) in enumerate(groups):
        by_seed = collections.defaultdict(list)
        for row in rows:
            by_seed[row["seed"]].append([row[name] for name in ("env_steps", *panels)])
        steps, *measures = np.array(list(by_seed.values()), float).T  # [evaluations, seeds] each.
        for axis, values in zip(axes, measures, strict=True):
            axis.plot(steps, values, color=f"C{i}", linewidth=0.7, alpha=0.35)
            mean = steps.mean(axis=1), list(map(logs.mean, values))
            axis.plot(*mean, color=f"C{i}", linewidth=2.2, label=label.replace("$", r"\$"))
    for axis, title in zip(axes, panels.values(), strict=True):
        if judging.base == "success":
            axis.set(ylim=(-0.02, 1.02))
        style_against_steps(axis, title)
    axes[0].set_ylabel("success rate" if judging.base == "success" else "return")
    axes[0].legend(loc="lower right", frameon=False, fontsize="small")
    figure.savefig(path, dpi=130)


def new_figure(width: float, height: float) -> Any:
    """Returns a figure, sized in inches, that needs no display and leaves pyplot's state alone."""
    from matplotlib.figure import Figure  # Loaded late, as it is slow.

    return Figure(figsize=(width, height), layout="constrained")


def style_against_steps(axis: Any, title: str) -> None:
    """Gives a title, labels and a grid to matplotlib axes that have environment steps on x."""
    from matplotlib.ticker import EngFormatter

    axis.set_title(title, parse_math=False)
    axis.set_xlabel("environment steps, scouted ones included")
    axis.xaxis.set_major_formatter(EngFormatter(sep=""))
    axis.grid(alpha=0.25)
    axis.spines[["top", "right"]].set_visible(False)


def of_first_seed(run: Logs, setting: int, rows: Iterable[Row]) -> Iterator[Row]:
    """Picks out the rows of one setting's first seed."""
    return (x for x in rows if (x["seed"], x.get("setting", 0)) == (run.config.first_seed, setting))


def _last(rows: list[Row], measure: str) -> float:
    """Returns the mean over seeds of a measure at the last evaluation, or -inf for a NaN."""
    last = (row for row in rows if row["update"] == rows[-1]["update"])
    return np.nan_to_num(logs.mean(row[f"eval/{measure}"] for row in last), nan=-np.inf)
