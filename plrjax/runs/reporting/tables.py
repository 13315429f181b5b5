"""The tables that the command line prints."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from rich import box
from rich.table import Table
from rich.text import Text

from plrjax.runs.options import sweeps
from plrjax.runs.reporting.measures import HAS_SUCCESS, TITLES, Judging, number
from plrjax.runs.storage import logs
from plrjax.runs.storage.logs import Row
from plrjax.runs.storage.run import Run, by_setting, opened_up

_CAPTION = "mean ± standard deviation over seeds"
_STEPS = "env_steps", "curriculum/scouted_steps"


def results_table(runs: Sequence[Run]) -> Table:
    """Tabulates the final results of runs on their held-out levels.

    Args:
        runs: Finished runs, as ``train`` or ``load`` returns them.

    Returns:
        A table for ``rich.print``, with a row for each run, or for each setting of a sweep. If
        there is only one such row, each seed gets a row too.

    Raises:
        ValueError: If a run has not finished.
    """
    runs = opened_up(runs)
    table = Table(title="Held-out levels", caption=_CAPTION, box=box.SIMPLE_HEAD)
    swept = dict.fromkeys(name for run in runs for name in sorted(run.config.sweep))
    table.add_column(",\n".join(swept).replace(".", ".\n"), overflow="fold")
    shown = Judging.of_runs(runs).shown
    for heading in ("steps (scouted)", *(TITLES[name] for name in shown)):
        table.add_column(
            heading.replace(" (", "\n(").replace(", ", "\n"), justify="right", no_wrap=True
        )
    if unfinished := [run.folder for run in runs if not run.summary]:
        raise ValueError(f"{unfinished[0]} has not finished; plrjax.runs.report shows such runs")
    groups = by_setting(runs, [run.summary["by_seed"] for run in runs], _values)
    for label, seeds in groups:
        if len(groups) == 1 and len(seeds) > 1:
            for row in seeds:
                table.add_row(f"seed {row['seed']}", *_cells([row], shown))
        table.add_row(Text(label), *_cells(seeds, shown), style="bold")
    return table


def _values(setting: sweeps.Setting) -> str:
    return ", ".join(f"{value:.10g}" for value in setting.values())


def _cells(rows: list[Row], shown: list[str]) -> Iterator[str]:
    steps, scouted = (np.mean([row[x] for row in rows]) for x in _STEPS)
    count = f"{steps / 1e6:.2f}M" if steps >= 1e5 else f"{steps:,.0f}"
    yield f"{count} ({scouted / steps:.0%})"
    for name in shown:
        yield _mean_and_spread([row[f"eval/{name}"] for row in rows], shown[0])


def _mean_and_spread(values: list[float], measure: str) -> str:
    array = np.array(logs.known(values))
    spread = f"±{number(array.std(ddof=1), measure)}" if len(array) > 1 else ""
    return number(logs.mean(array), measure) + spread


def evaluation_table(rows: Sequence[Row]) -> Table:
    """Tabulates the results of ``plrjax.runs.evaluate``.

    Args:
        rows: What ``evaluate`` returned.

    Returns:
        A table for ``rich.print``, with a row for each set of levels and a gap between groups.
    """
    table = Table(caption=_CAPTION if len(rows[0]["return"]) > 1 else None, box=box.SIMPLE_HEAD)
    table.add_column("levels", overflow="fold")
    counted = {"unsolvable": "num_unsolvable"}
    rare = {"over the\ntime limit": "num_too_long", "NaN or\ninfinite": "num_rejected"}
    counted |= {title: name for title, name in rare.items() if any(row.get(name) for row in rows)}
    judging = Judging.of(rows[0].get("measure", "auto"), rows[0].get(HAS_SUCCESS, True))
    shown = [name for name in ("success", "return") if name in judging.shown]
    for heading in ("number", *counted, *shown):
        table.add_column(heading, justify="right", no_wrap=True)
    setting = None
    for row, following in itertools.zip_longest(rows, rows[1:]):
        if row.get("sweep") != setting:
            setting = row["sweep"]
            table.add_row(Text(sweeps.describe(setting)), style="bold")
        table.add_row(
            Text(row["name"]),
            f"{row['num_levels']:,}",
            *(f"{row[name]:,}" if row.get(name) else "" for name in counted.values()),
            *(_mean_and_spread(row[name], judging.measure) for name in shown),
            end_section=following is not None and following["group"] != row["group"],
        )
    return table
