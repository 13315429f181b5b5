"""Turns what the device reports about an update into rows for the logs."""

import math
from typing import NamedTuple

import jax
import numpy as np

from plrjax._core.control import take
from plrjax.runs.engine.experiment import Examined, Experiment, Outcome, TopLevels
from plrjax.runs.engine.shown import as_lists
from plrjax.runs.reporting.measures import HAS_SUCCESS
from plrjax.runs.storage import logs
from plrjax.runs.storage.logs import Row


class Update(NamedTuple):
    """An update's results for all replicas, which may still be on their way from the device."""

    number: int
    outcome: Outcome
    examined: Examined | None = None

    def env_steps(self, experiment: Experiment) -> list[int]:
        """Returns each replica's exact count of environment steps, scouted ones included."""
        trained = self.number * experiment.steps_per_update
        scouted = self.outcome.scouted_steps
        words = zip(scouted.high.tolist(), scouted.low.tolist(), strict=True)
        return [trained + (high << 32) + low for high, low in words]


def of(experiment: Experiment, update: Update, seconds: float) -> dict[str, list[Row]]:
    """Returns the rows for an update whose results are on the host, by the name of their log."""
    stamps = [
        {"update": update.number, **label, "env_steps": steps}
        for label, steps in zip(experiment.labels, update.env_steps(experiment), strict=True)
    ]
    scores, top, forecast, arrays = update.examined or Examined({})
    columns = {name: x.tolist() for name, x in (update.outcome.metrics | scores).items()}
    metrics = [s | {name: x[i] for name, x in columns.items()} for i, s in enumerate(stamps)]
    if scores and not experiment.problem.has_success:
        metrics = [row | {HAS_SUCCESS: False} for row in metrics]
    rows = {logs.METRICS: metrics}
    if scores:
        rows[logs.CLOCK] = [{"update": update.number, "seconds": round(seconds, 3)}]
    if top is not None and update.number:
        tops = [take(take(top, i), top.present[i]) for i in range(len(stamps))]
        rows[logs.LEVELS] = [
            stamp | {"top": _entries(experiment, own)}
            for stamp, own in zip(stamps, tops, strict=True)
        ]
        for i, row in enumerate(rows[logs.LEVELS] if forecast else ()):
            row["forecast"] = jax.tree.map(_rounded, take(forecast, i))
        for row, own in zip(metrics, tops, strict=True):
            row |= {f"top/{name}": _mean(values) for name, values in own.measures.items()}
    if arrays:
        rows[logs.SNAPSHOTS] = [
            stamp | {"arrays": as_lists(take(arrays, i))} for i, stamp in enumerate(stamps)
        ]
    if (lesson := update.outcome.lesson) is not None:
        is_first = update.number == 1
        rows[logs.LESSONS] = [s | take(lesson, i).to_json(is_first) for i, s in enumerate(stamps)]
    return rows


def _entries(experiment: Experiment, top: TopLevels) -> list[Row]:
    return [
        {
            "level": experiment.problem.to_json(take(top.levels, j)),
            "score": score,
            "measures": {name: values[j].item() for name, values in top.measures.items()},
        }
        for j, score in enumerate(top.scores.tolist())
    ]


def _rounded(values: np.ndarray) -> list[float]:
    """Rounds to four digits, which keeps the log small."""
    return [float(f"{x:.4g}") for x in values.tolist()]


def _mean(values: jax.Array) -> float:
    known = values[np.isfinite(values)]
    return known.mean().item() if known.size else math.nan
