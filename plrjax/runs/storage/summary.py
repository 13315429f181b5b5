"""What is said of a run at its end: ``summary.json``."""

import collections
from typing import Any

import jax

import plrjax
from plrjax._core.errors import ConfigError
from plrjax.runs.options import sweeps
from plrjax.runs.options.config import RunConfig
from plrjax.runs.options.config_files import FORMAT_VERSION
from plrjax.runs.reporting.measures import Judging, without_unflagged_success
from plrjax.runs.storage import logs
from plrjax.runs.storage.logs import Logs, Row


def last_rows(run: Logs) -> list[Row]:
    """Returns each replica's last evaluation."""
    count = sweeps.num_replicas(run.config)
    rows = list(collections.deque(run.evaluations(), count))
    if len(rows) < count or not rows[0]["update"] == rows[-1]["update"] > 0:
        raise ConfigError(f"{run.folder / logs.METRICS} has lost the run's last evaluation")
    return rows


def summarise(config: RunConfig, rows: list[Row], seconds: dict[str, float]) -> dict[str, Any]:
    rows = [{"curriculum/scouted_steps": 0.0} | without_unflagged_success(row) for row in rows]
    names = ["env_steps", "curriculum/scouted_steps"]
    names += [name for name in rows[0] if name.startswith("eval/")]

    def mean(rows: list[Row]) -> dict[str, float]:
        return {name: logs.mean(row[name] for row in rows) for name in names}

    summary = {
        "format_version": FORMAT_VERSION,
        "versions": {"plrjax": plrjax.__version__, "jax": jax.__version__},
        "device": jax.devices()[0].device_kind,
        "update": rows[0]["update"],
        "seconds": seconds,
        "measure": Judging.of_row(config, rows[0]).measure,
        "mean": mean(rows),
        "by_seed": [
            label | {name: row[name] for name in names}
            for label, row in zip(sweeps.labels(config), rows, strict=True)
        ],
    }
    if config.sweep:
        summary["by_setting"] = [
            {"setting": i, "sweep": setting, "mean": mean(rows[i * config.seeds :][: config.seeds])}
            for i, setting in enumerate(sweeps.settings(config))
        ]
    return summary
