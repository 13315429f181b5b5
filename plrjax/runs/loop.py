"""Drives a run from the host: compiles, steps, evaluates and logs."""

import os
import statistics
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

import plrjax
from plrjax._core.types import Metrics
from plrjax.runs import display, folder
from plrjax.runs.config import ConfigError, RunConfig
from plrjax.runs.experiment import Experiment
from plrjax.runs.folder import Row, Run

_LOG_EVERY = 10  # Updates that the device may run ahead of the host.


def train(
    config: RunConfig, out: str | os.PathLike[str] | None = None, progress: bool = True
) -> Run:
    """Trains all seeds under one vmap, and fills a run folder.

    Args:
        out: A new or empty folder. By default, a new one under ``runs/``.
        progress: Whether to show a progress bar on standard error.

    Raises:
        ConfigError: Before any training, if an option or the folder cannot be used.
    """
    began = time.perf_counter()
    try:
        experiment = Experiment(config)
        seeds = np.arange(config.seeds, dtype=np.int32) + config.first_seed
        traced = _trace(experiment, seeds)  # Finds what no constructor can, like a missing field.
    except (ValueError, TypeError) as error:
        raise ConfigError(str(error)) from error
    path = folder.create(config, out)

    with display.progress_bar(config, progress) as report:
        with ThreadPoolExecutor() as pool:  # Much of XLA's work on one function uses one core.
            init, step, evaluate = pool.map(lambda function: function.lower().compile(), traced)
        state = init(seeds)
        compiled = time.perf_counter()

        pending: list[tuple[int, Metrics]] = []
        for update in range(config.updates + 1):
            metrics: Metrics = {}
            if update:
                state, metrics = step(seeds, np.int32(update), state)
            evaluated = update % config.eval_every == 0 or update == config.updates
            if evaluated:
                metrics |= evaluate(state.agent.params)
            pending.append((update, metrics))
            if evaluated or len(pending) == _LOG_EVERY:
                rows = list(_rows(config, jax.device_get(pending)))
                folder.append_metrics(path, rows)
                report(update, rows[-config.seeds :])
                pending.clear()

    seconds = {"compile": compiled - began, "train": time.perf_counter() - compiled}
    run = Run(config, path, _summary(rows[-config.seeds :], seconds), state)
    folder.write_summary(path, run.summary)
    display.plot_curves([run], path / "curves.png")
    _warn_of_trouble(rows[-config.seeds :])
    return run


def _trace(experiment: Experiment, seeds: np.ndarray) -> list[Any]:
    """``init``, ``step`` and ``evaluate`` over all seeds, ready to compile."""
    init = jax.jit(jax.vmap(experiment.init))
    step = jax.jit(jax.vmap(experiment.step, in_axes=(0, None, 0)), donate_argnums=2)
    evaluate = jax.jit(jax.vmap(experiment.evaluate))
    state = init.eval_shape(seeds)
    return [
        init.trace(seeds),
        step.trace(seeds, np.int32(0), state),
        evaluate.trace(state.agent.params),
    ]


def _rows(config: RunConfig, pending: list[tuple[int, Metrics]]) -> Iterator[Row]:
    for update, metrics in pending:
        for i in range(config.seeds):
            row = {name: values[i].item() for name, values in metrics.items()}
            trained = update * config.num_actors * config.num_steps
            env_steps = trained + int(row.get("curriculum/scouted_steps", 0))
            yield {"update": update, "seed": config.first_seed + i, "env_steps": env_steps, **row}


def _summary(last_rows: list[Row], seconds: dict[str, float]) -> dict[str, Any]:
    names = ["env_steps", "curriculum/scouted_steps"]
    names += [name for name in last_rows[0] if name.startswith("eval/")]
    return {
        "format_version": folder.FORMAT_VERSION,
        "versions": {"plrjax": plrjax.__version__, "jax": jax.__version__},
        "device": jax.devices()[0].device_kind,
        "seconds": seconds,
        "mean": {name: statistics.fmean(row[name] for row in last_rows) for name in names},
        "seeds": [{name: row[name] for name in ["seed", *names]} for row in last_rows],
    }


def _warn_of_trouble(last_rows: list[Row]) -> None:
    for row in last_rows:
        if count := row.get("curriculum/num_rejected"):
            message = (
                f"seed {row['seed']}: {count} episodes were skipped for NaN or infinite scores"
            )
            warnings.warn(message, stacklevel=3)
        if row.get("curriculum/unseen_draws") == row["curriculum/num_draws"]:
            message = f"seed {row['seed']}: no level was replayed; lower rho, or train for longer"
            warnings.warn(message, stacklevel=3)
        if not np.isfinite(row["agent/loss"]):
            warnings.warn(f"seed {row['seed']}: the loss is {row['agent/loss']}", stacklevel=3)
