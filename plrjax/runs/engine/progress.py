"""The progress bar of a run."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rich import progress
from rich.console import Console

from plrjax.runs.engine.program import NUM_STAGES
from plrjax.runs.options.config import RunConfig
from plrjax.runs.reporting.measures import TITLES, Judging, number
from plrjax.runs.storage import logs
from plrjax.runs.storage.logs import Row


class Display(NamedTuple):
    """The callbacks through which a run shows its progress.

    Attributes:
        report: Takes an update's metrics, as one row for each replica.
        announce: Takes the name of a stage of compiling that has finished.
    """

    report: Callable[[list[Row]], None] = lambda rows: None
    announce: Callable[[str], None] = lambda stage: None


@contextlib.contextmanager
def progress_bar(config: RunConfig, shown: bool) -> Iterator[Display]:
    """Shows a progress bar, or with no terminal a line for each evaluation and compile stage."""
    console = Console(stderr=True, quiet=not shown, highlight=False, markup=False, emoji=False)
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
                console.print(f"{config.curriculum}: {prefix}{status}", soft_wrap=True)

        def report(rows: list[Row]) -> None:
            update, steps = rows[0]["update"], rows[0]["env_steps"]
            budgets = (update, config.updates), (steps, config.env_steps)
            share = min(max(spent / total for spent, total in budgets if total), 1)
            bar.update(task, completed=share, description=config.curriculum)
            if "eval/return" in rows[0]:
                measure = Judging.of_row(config, rows[0]).measure
                mean = logs.mean(row[f"eval/{measure}"] for row in rows)
                status = f"held-out {TITLES[measure]} {number(mean, measure)}"
                say(status, f"update {update} ({share:.0%}), ")
            if not update:  # The first evaluation comes while the update is still being compiled.
                bar.update(task, description=f"{config.curriculum}, compiling")

        def announce(stage: str) -> None:
            seconds = bar.tasks[0].elapsed
            say(f"compiling, {next(stages)} of {NUM_STAGES}: {stage} ({seconds:.0f} s)")

        stages = itertools.count(1)
        say("compiling")
        try:
            yield Display(report, announce)
        except BaseException:
            console.quiet = not console.is_terminal  # An evaluation may still be under way.
            raise
