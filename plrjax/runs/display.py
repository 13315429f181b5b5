"""What a person sees of a run: the progress bar, the tables and the learning curves."""

import collections
import contextlib
import itertools
import os
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from plrjax.runs import sweeps
from plrjax.runs.config import RunConfig
from plrjax.runs.logs import Row
from plrjax.runs.run import Run

MAX_CURVES = 10  # As many as there are colours.
MEASURES = {
    "eval/success": "success",
    "eval/worst_decile_success": "success, worst 10%",
    "eval/return": "return",
    "eval/worst_decile_return": "return, worst 10%",
}


@contextlib.contextmanager
def progress_bar(config: RunConfig, shown: bool) -> Iterator[Callable[[list[Row]], None]]:
    """Yields ``report(one row a lane)``. Without a terminal, evaluations print a line."""
    console = Console(stderr=True, quiet=not shown, highlight=False)
    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[status]}"),
    )
    with progress.Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task(config.curriculum, total=1, status="")

        def say(status: str, prefix: str = "") -> None:
            bar.update(task, status=status)
            if not console.is_terminal:
                console.print(f"{config.curriculum}: {prefix}{status}")

        def report(rows: list[Row]) -> None:
            update, steps = rows[0]["update"], rows[0]["env_steps"]
            budgets = (update, config.updates), (steps, config.env_steps)
            share = min(max(spent / total for spent, total in budgets if total), 1)
            bar.update(task, completed=share)
            if "eval/success" in rows[0]:
                success = statistics.fmean(row["eval/success"] for row in rows)
                say(f"held-out success {success:.2f}", f"update {update} ({share:.0%}), ")

        say("compiling")
        yield report


def results_table(runs: Sequence[Run]) -> Table:
    """Final results on the held-out levels: a row a run or setting; if one, a row a seed too."""
    table = Table(
        title="Held-out levels", caption="mean ± standard deviation over seeds", box=box.SIMPLE_HEAD
    )
    swept = dict.fromkeys(name for run in runs for name in sorted(run.config.sweep))
    table.add_column(",\n".join(swept).replace(".", ".\n"), overflow="fold")
    for heading in ("steps (scouted)", *MEASURES.values()):
        table.add_column(
            heading.replace(" (", "\n(").replace(", ", "\n"), justify="right", no_wrap=True
        )
    if unfinished := [run.folder for run in runs if not run.summary]:
        raise ValueError(f"{unfinished[0]} has not finished; plrjax.runs.report shows such runs")
    groups = _by_setting(runs, [run.summary["seeds"] for run in runs], _values)
    for label, seeds in groups:
        if len(groups) == 1 and len(seeds) > 1:
            for row in seeds:
                table.add_row(f"seed {row['seed']}", *_cells([row]))
        table.add_row(Text(label), *_cells(seeds), style="bold")
    return table


def _values(setting: sweeps.Setting) -> str:
    return ", ".join(f"{value:.10g}" for value in setting.values())


def _cells(rows: list[Row]) -> Iterator[str]:
    steps, scouted = np.mean(
        [[r["env_steps"], r["curriculum/scouted_steps"]] for r in rows], axis=0
    )
    yield f"{steps / 1e6:.2f}M ({scouted / steps:.0%})"
    for name in MEASURES:
        yield _mean_and_spread([row[name] for row in rows])


def _mean_and_spread(values: list[float]) -> str:
    array = np.array(values, float)
    return f"{array.mean():.2f}" + (f"±{array.std(ddof=1):.2f}" if len(array) > 1 else "")


def evaluation_table(rows: Sequence[Row]) -> Table:
    """The rows from ``plrjax.runs.evaluate``, with a rule between their groups."""
    several = len(rows[0]["success"]) > 1
    caption = "mean ± standard deviation over seeds" if several else None
    table = Table(caption=caption, box=box.SIMPLE_HEAD)
    table.add_column("levels", overflow="fold")
    for heading in ("number", "unsolvable", "solve rate", "return"):
        table.add_column(heading, justify="right", no_wrap=True)
    setting = None
    for row, following in itertools.zip_longest(rows, rows[1:]):
        if row.get("options") != setting:
            setting = row["options"]
            table.add_row(Text(sweeps.describe(setting)), style="bold")
        counts = f"{row['levels']:,}", f"{row['unsolvable']:,}" if row["unsolvable"] else ""
        table.add_row(
            Text(row["name"]),
            *counts,
            *(_mean_and_spread(row[name]) for name in ("success", "return")),
            end_section=following is not None and following["group"] != row["group"],
        )
    return table


def plot_curves(runs: Sequence[Run], path: str | os.PathLike[str]) -> None:
    """Saves held-out success against all environment steps: the mean in bold, each seed faint.

    Of more than ten runs or settings, it shows the ten that end highest.
    """
    # Loaded late, as it is slow. A bare Figure needs no display and leaves pyplot's state alone.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    figure.suptitle(", ".join(dict.fromkeys(run.config.preset for run in runs)))
    panels = {
        "eval/success": "All held-out levels",
        "eval/worst_decile_success": "Worst 10% of them",
    }
    axes = figure.subplots(1, 2, sharey=True)
    groups = _by_setting(runs, [run.evaluations() for run in runs], sweeps.describe)
    if len(groups) > MAX_CURVES:
        groups = sorted(groups, key=lambda group: -_last_success(group[1]))[:MAX_CURVES]
    for i, (label, rows) in enumerate(groups):
        by_seed = collections.defaultdict(list)
        for row in rows:
            by_seed[row["seed"]].append([row[name] for name in ("env_steps", *panels)])
        steps, *measures = np.array(list(by_seed.values()), float).T  # [evaluations, seeds] each.
        for axis, values in zip(axes, measures, strict=True):
            axis.plot(steps, values, color=f"C{i}", linewidth=0.7, alpha=0.35)
            mean = steps.mean(axis=1), values.mean(axis=1)
            axis.plot(*mean, color=f"C{i}", linewidth=2.2, label=label.replace("$", r"\$"))
    for axis, title in zip(axes, panels.values(), strict=True):
        axis.set(ylim=(-0.02, 1.02))
        style_against_steps(axis, title)
    axes[0].set_ylabel("success rate")
    axes[0].legend(loc="lower right", frameon=False, fontsize="small")
    figure.savefig(path, dpi=130)


def style_against_steps(axis: Any, title: str) -> None:
    """Dresses matplotlib axes that have environment steps on x."""
    from matplotlib.ticker import EngFormatter

    axis.set_title(title, parse_math=False)
    axis.set_xlabel("environment steps, scouted ones included")
    axis.xaxis.set_major_formatter(EngFormatter(sep=""))
    axis.grid(alpha=0.25)
    axis.spines[["top", "right"]].set_visible(False)


def _by_setting(
    runs: Sequence[Run], rows: list[Iterable[Row]], describe: Callable[[sweeps.Setting], str]
) -> list[tuple[str, list[Row]]]:
    """Each setting of each run: a label, and its share of that run's rows."""
    names = [run.config.curriculum for run in runs]
    if len(set(names)) < len(names):
        names = [str(run.folder) for run in runs]
    groups = []
    for run, name, own in zip(runs, names, rows, strict=True):
        shares = collections.defaultdict(list)
        for row in own:
            shares[row.get("setting", 0)].append(row)
        for i, setting in enumerate(sweeps.settings(run.config)):
            words = [name] * (len(runs) > 1 or not setting) + [describe(setting)]
            groups.append((" ".join(words).strip(), shares[i]))
    return groups


def _last_success(rows: list[Row]) -> float:
    return statistics.fmean(r["eval/success"] for r in rows if r["update"] == rows[-1]["update"])
