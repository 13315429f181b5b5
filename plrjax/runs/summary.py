"""What is said of a run at its end: ``summary.json``, and warnings of options that did not work."""

import collections
import math
import statistics
import warnings
from collections.abc import Iterator
from typing import Any

import jax

import plrjax
from plrjax.runs import logs, sweeps
from plrjax.runs.config import RunConfig
from plrjax.runs.config_files import FORMAT_VERSION
from plrjax.runs.errors import ConfigError
from plrjax.runs.logs import Logs, Row


def last_rows(run: Logs) -> list[Row]:
    """Each lane's last evaluation."""
    count = sweeps.num_lanes(run.config)
    rows = list(collections.deque(run.evaluations(), count))
    if len(rows) < count or not rows[0]["update"] == rows[-1]["update"] > 0:
        raise ConfigError(f"{run.folder / logs.METRICS} has lost the run's last evaluation")
    return rows


def summarise(config: RunConfig, rows: list[Row], seconds: dict[str, float]) -> dict[str, Any]:
    names = ["env_steps", "curriculum/scouted_steps"]
    names += [name for name in rows[0] if name.startswith("eval/")]

    def mean(rows: list[Row]) -> dict[str, float]:
        return {name: statistics.fmean(logs.number(row[name]) for row in rows) for name in names}

    summary = {
        "format_version": FORMAT_VERSION,
        "versions": {"plrjax": plrjax.__version__, "jax": jax.__version__},
        "device": jax.devices()[0].device_kind,
        "update": rows[0]["update"],
        "seconds": seconds,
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


def warn_of_trouble(config: RunConfig, rows: list[Row]) -> None:
    for row in rows:
        for message in _troubles(config, row):
            warnings.warn(f"{sweeps.name_of(row)}: {message}", stacklevel=1)


def _troubles(config: RunConfig, row: Row) -> Iterator[str]:
    longer = "train for longer, or"
    if count := row.get("curriculum/num_rejected"):
        yield f"{count} episodes were skipped for NaN or infinite scores"
    if count := row.get("agent/replay_num_rejected"):
        yield f"{count} priorities were skipped as NaN or infinite"
    if count := row.get("agent/num_rejected"):
        yield f"{count} steps were skipped, as the task in their observation was out of range"
    if row.get("agent/replay_size", math.inf) < config.dqn.min_size:
        yield f"nothing was learned; {longer} lower dqn.min_size"
    if row.get("curriculum/unseen_draws") == row["curriculum/num_draws"]:
        yield f"no level was replayed; {longer} see the options rho, min_fill and replay_prob"
    if row.get("curriculum/num_fits") == 0:
        yield f"no mixture was fitted; {longer} lower alp_gmm.num_bootstrap"
    if row.get("curriculum/num_expansions") == 0:
        yield f"no bound ever moved; {longer} see adr.start and adr.high_threshold"
    if (share := 1 - logs.number(row.get("eval/finished", 1))) > 1e-6:  # A mean of 1s may round.
        yield f"{share:.0%} of the held-out episodes were cut short; see eval_max_steps"
    if row["update"] == 1 and row["curriculum/scouted_steps"] >= config.env_steps > 0:
        yield "scouting used up env_steps before any learning"
