"""What a person sees of a run: the progress bar, the tables and the learning curves."""

import collections
import contextlib
import itertools
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from plrjax.runs.config import RunConfig
from plrjax.runs.folder import Row, Run

_MEASURES = {
    "eval/success": "success",
    "eval/worst_decile_success": "success, worst 10%",
    "eval/return": "return",
    "eval/worst_decile_return": "return, worst 10%",
}


@contextlib.contextmanager
def progress_bar(config: RunConfig, shown: bool) -> Iterator[Callable[[list[Row]], None]]:
    """Yields ``report(one row a seed)``. Without a terminal, evaluations print a line."""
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
    """Final results on the held-out levels: a row a run, and for a single run a row a seed too."""
    table = Table(
        title="Held-out levels", caption="mean ± standard deviation over seeds", box=box.SIMPLE_HEAD
    )
    table.add_column(no_wrap=True)
    for heading in ("steps (scouted)", *_MEASURES.values()):
        table.add_column(heading.replace(" (", "\n(").replace(", ", "\n"), justify="right")
    for run, label in zip(runs, _labels(runs), strict=True):
        seeds = run.summary["seeds"]
        if len(runs) == 1 and len(seeds) > 1:
            for row in seeds:
                table.add_row(f"seed {row['seed']}", *_cells([row]))
        table.add_row(Text(label), *_cells(seeds), style="bold")
    return table


def _cells(rows: list[Row]) -> Iterator[str]:
    steps, scouted = np.mean(
        [[r["env_steps"], r["curriculum/scouted_steps"]] for r in rows], axis=0
    )
    yield f"{steps / 1e6:.2f}M ({scouted / steps:.0%})"
    for name in _MEASURES:
        yield _mean_and_spread([row[name] for row in rows])


def _mean_and_spread(values: list[float]) -> str:
    spread = f"±{np.std(values, ddof=1):.2f}" if len(values) > 1 else ""
    return f"{np.mean(values):.2f}{spread}"


def evaluation_table(rows: Sequence[Row]) -> Table:
    """The rows from ``plrjax.runs.evaluate``, with a rule between their groups."""
    several = len(rows[0]["success"]) > 1
    caption = "mean ± standard deviation over seeds" if several else None
    table = Table(caption=caption, box=box.SIMPLE_HEAD)
    table.add_column("levels", overflow="fold")
    for heading in ("number", "unsolvable", "solve rate", "return"):
        table.add_column(heading, justify="right", no_wrap=True)
    for row, following in itertools.zip_longest(rows, rows[1:]):
        counts = f"{row['levels']:,}", f"{row['unsolvable']:,}" if row["unsolvable"] else ""
        table.add_row(
            Text(row["name"]),
            *counts,
            *(_mean_and_spread(row[name]) for name in ("success", "return")),
            end_section=following is not None and following["group"] != row["group"],
        )
    return table


def plot_curves(runs: Sequence[Run], path: str | os.PathLike[str]) -> None:
    """Saves held-out success against all environment steps: the mean in bold, each seed faint."""
    # Loaded late, as it is slow. A bare Figure needs no display and leaves pyplot's state alone.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    figure.suptitle(", ".join(dict.fromkeys(run.config.preset for run in runs)))
    panels = {
        "eval/success": "All held-out levels",
        "eval/worst_decile_success": "Worst 10% of them",
    }
    axes = figure.subplots(1, 2, sharey=True)
    for i, (run, label) in enumerate(zip(runs, _labels(runs), strict=True)):
        by_seed = collections.defaultdict(list)
        for row in run.metrics():
            if "eval/success" in row:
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
    axes[0].legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=130)


def style_against_steps(axis: Any, title: str) -> None:
    """Dresses matplotlib axes that have environment steps on x."""
    from matplotlib.ticker import EngFormatter

    axis.set(title=title, xlabel="environment steps, scouted ones included")
    axis.xaxis.set_major_formatter(EngFormatter(sep=""))
    axis.grid(alpha=0.25)
    axis.spines[["top", "right"]].set_visible(False)


def _labels(runs: Sequence[Run]) -> list[str]:
    """The curricula's names if they tell the runs apart, else the folders'."""
    names = [run.config.curriculum for run in runs]
    return names if len(set(names)) == len(names) else [str(run.folder) for run in runs]
