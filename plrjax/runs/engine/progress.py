"""The progress bars of a run, or of all the runs of a sweep."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from rich import progress
from rich.console import Console
from rich.table import Column

from plrjax.runs.engine.program import NUM_STAGES
from plrjax.runs.options.config import RunConfig
from plrjax.runs.reporting.measures import TITLES, Judging, number
from plrjax.runs.storage import logs
from plrjax.runs.storage.logs import Row

_MAX_WAITING = 8


class Display(NamedTuple):
    """The callbacks through which a run shows its progress.

    Attributes:
        report: Takes an update's metrics, as one row for each replica.
        announce: Takes the name of a stage of compiling that has finished.
    """

    report: Callable[[list[Row]], None] = lambda rows: None
    announce: Callable[[str], None] = lambda stage: None


class Board:
    """One display, with a bar for each run. With no terminal, it prints a line for each event.

    Args:
        names: The runs' names, where ``""`` stands for the name of a run's curriculum.
    """

    def __init__(self, names: Iterable[str], shown: bool) -> None:
        self._console = Console(
            stderr=True, quiet=not shown, highlight=False, markup=False, emoji=False
        )
        columns = (
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=12),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[status]}", table_column=Column(no_wrap=False)),
        )
        disable = not self._console.is_terminal
        self._bars = progress.Progress(*columns, console=self._console, disable=disable)
        self._tasks = {
            name: self._bars.add_task(name, start=False, total=1, status="waiting", visible=False)
            for name in names
        }

    def close(self) -> None:
        if self._bars.live.is_started:
            self._bars.stop()

    def skip(self, name: str) -> None:
        self._bars.update(self._tasks.pop(name), completed=1, status="finished earlier")

    @contextlib.contextmanager
    def showing(self, name: str, config: RunConfig) -> Iterator[Display]:
        """Yields the callbacks of one run. The display opens with the first run that trains."""
        bars, console, task = self._bars, self._console, self._tasks.pop(name)
        name, began = name or config.curriculum, time.perf_counter()
        for each in (task, *list(self._tasks.values())[:_MAX_WAITING]):
            bars.update(each, visible=True)
        bars.update(task, description=name)
        bars.start_task(task)
        bars.start()

        def say(status: str, prefix: str = "") -> None:
            bars.update(task, status=status)
            if not console.is_terminal:
                console.print(f"{name}: {prefix}{status}", soft_wrap=True)

        def report(rows: list[Row]) -> None:
            update, steps = rows[0]["update"], rows[0]["env_steps"]
            budgets = (update, config.updates), (steps, config.env_steps)
            share = min(max(spent / total for spent, total in budgets if total), 1)
            bars.update(task, completed=share, description=name)
            if "eval/return" in rows[0]:
                measure = Judging.of_row(config, rows[0]).measure
                mean = logs.mean(row[f"eval/{measure}"] for row in rows)
                status = f"held-out {TITLES[measure]} {number(mean, measure)}"
                say(status, f"update {update} ({share:.0%}), ")
            if not update:  # The first evaluation comes while the update is still being compiled.
                bars.update(task, description=f"{name}, compiling")

        def announce(stage: str) -> None:
            seconds = time.perf_counter() - began
            say(f"compiling, {next(stages)} of {NUM_STAGES}: {stage} ({seconds:.0f} s)")

        stages = itertools.count(1)
        say("compiling")
        try:
            yield Display(report, announce)
        except BaseException:
            console.quiet |= not console.is_terminal  # An evaluation may still be under way.
            raise
        # In a long sweep, the bars of finished runs would push the others off the screen.
        bars.update(task, visible=len(self._tasks) < _MAX_WAITING)
