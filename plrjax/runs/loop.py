"""Drives a run from the host: compiles, steps, evaluates and logs."""

import itertools
import math
import os
import statistics
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import plrjax
from plrjax._core.control import take
from plrjax._core.counters import Counter
from plrjax._core.types import Metrics
from plrjax.runs import display, folder, sheet
from plrjax.runs.config import RunConfig, refusing
from plrjax.runs.experiment import Experiment, TopLevels
from plrjax.runs.folder import Row, Run
from plrjax.runs.lessons import Lesson
from plrjax.runs.problems import Problem

_LOG_EVERY = 10  # Updates that the device may run ahead of the host.


class _Update(NamedTuple):
    """An update's results for all seeds, which may still be on their way from the device."""

    number: int
    metrics: Metrics
    scouted_steps: Counter
    lesson: Lesson | None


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
    with refusing():
        experiment = Experiment(config)
        seeds = np.arange(config.seeds, dtype=np.int32) + config.first_seed
        traced = _trace(experiment, seeds)  # Finds what no constructor can, like a missing field.
    path = folder.create(config, out)

    with display.progress_bar(config, progress) as report:
        with ThreadPoolExecutor() as pool:  # Much of XLA's work on one function uses one core.
            init, step, evaluate, top_levels = pool.map(lambda f: f.lower().compile(), traced)
        state = init(seeds)
        compiled = time.perf_counter()

        pending: list[_Update] = []
        metrics: Metrics = {}
        scouted, lesson = Counter.zeros((config.seeds,)), None
        for update in itertools.count():
            if update:
                state, metrics, scouted, lesson = step(seeds, np.int32(update), state)
            pending.append(_Update(update, metrics, scouted, lesson))
            is_last = _is_spent(config, pending[-1])
            evaluated = update % config.eval_every == 0 or is_last
            if evaluated:
                metrics |= evaluate(state.agent.params)
            if evaluated or len(pending) == _LOG_EVERY:
                pending = jax.device_get(pending)
                rows = list(_rows(config, pending))
                latest = rows[-config.seeds :]
                if evaluated and update:
                    _log_levels(path, experiment.problem, jax.device_get(top_levels(state)), latest)
                folder.append(path / folder.METRICS, rows)
                _log_lessons(path, pending, rows)
                report(latest)
                pending.clear()
            if is_last:
                break

    seconds = {"compile": compiled - began, "train": time.perf_counter() - compiled}
    run = Run(config, path, _summary(latest, seconds), state)
    folder.write_params(path, state.agent.params)
    folder.write_summary(path, run.summary)
    display.plot_curves([run], path / "curves.png")
    sheet.plot_levels(run, path / "levels.png")
    _warn_of_trouble(config, latest)
    return run


def _trace(experiment: Experiment, seeds: np.ndarray) -> list[Any]:
    """``init``, ``step``, ``evaluate`` and ``top_levels`` over all seeds, ready to compile."""
    init = jax.jit(jax.vmap(experiment.init))
    step = jax.jit(jax.vmap(experiment.step, in_axes=(0, None, 0)), donate_argnums=2)
    state = init.eval_shape(seeds)
    return [
        init.trace(seeds),
        step.trace(seeds, np.int32(0), state),
        jax.jit(jax.vmap(experiment.evaluate)).trace(state.agent.params),
        jax.jit(jax.vmap(experiment.top_levels)).trace(state),
    ]


def _env_steps(config: RunConfig, update: _Update) -> list[int]:
    trained = update.number * config.num_actors * config.num_steps
    scouted = jax.device_get(update.scouted_steps)
    return [trained + int(take(scouted, i)) for i in range(config.seeds)]


def _is_spent(config: RunConfig, update: _Update) -> bool:
    """Whether the budget is. One in steps makes the host wait for every update."""
    if config.updates and update.number >= config.updates:
        return True
    return config.env_steps > 0 and min(_env_steps(config, update)) >= config.env_steps


def _rows(config: RunConfig, pending: list[_Update]) -> Iterator[Row]:
    for update in pending:
        for i, env_steps in enumerate(_env_steps(config, update)):
            row = {name: values[i].item() for name, values in update.metrics.items()}
            seed = config.first_seed + i
            yield {"update": update.number, "seed": seed, "env_steps": env_steps, **row}


def _log_levels(path: Path, problem: Problem, all_seeds: TopLevels, rows: list[Row]) -> None:
    """Writes each seed's top levels to their file, and adds their means to its row."""
    snapshots = []
    for i, row in enumerate(rows):
        top = take(take(all_seeds, i), all_seeds.present[i])
        for name, values in top.measures.items():
            known = values[np.isfinite(values)]
            row[f"top/{name}"] = known.mean().item() if known.size else math.nan
        entries = [
            {
                "level": problem.to_json(take(top.levels, j)),
                "score": score,
                "measures": {name: values[j].item() for name, values in top.measures.items()},
            }
            for j, score in enumerate(top.scores.tolist())
        ]
        snapshots.append(_stamp(row) | {"top": entries})
    folder.append(path / folder.LEVELS, snapshots)


def _log_lessons(path: Path, updates: list[_Update], rows: list[Row]) -> None:
    each = itertools.product(updates, range(len(rows) // len(updates)))
    lessons = [
        _stamp(row) | take(update.lesson, seed).to_json()
        for (update, seed), row in zip(each, rows, strict=True)
        if update.lesson is not None
    ]
    if lessons:
        folder.append(path / folder.LESSONS, lessons)


def _stamp(row: Row) -> Row:
    return {name: row[name] for name in ("update", "seed", "env_steps")}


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


def _warn_of_trouble(config: RunConfig, last_rows: list[Row]) -> None:
    for row in last_rows:
        if count := row.get("curriculum/num_rejected"):
            message = (
                f"seed {row['seed']}: {count} episodes were skipped for NaN or infinite scores"
            )
            warnings.warn(message, stacklevel=3)
        if count := row.get("agent/replay_num_rejected"):
            message = f"seed {row['seed']}: {count} priorities were skipped as NaN or infinite"
            warnings.warn(message, stacklevel=3)
        if row.get("agent/replay_size", math.inf) < config.dqn.min_size:
            message = (
                f"seed {row['seed']}: nothing was learned before dqn.min_size steps; train longer"
            )
            warnings.warn(message, stacklevel=3)
        if row.get("curriculum/unseen_draws") == row["curriculum/num_draws"]:
            advice = "train for longer, or see the options rho, min_fill and replay_prob"
            warnings.warn(f"seed {row['seed']}: no level was replayed; {advice}", stacklevel=3)
        if row.get("curriculum/num_fits") == 0:
            advice = "train for longer, or lower alp_gmm.num_bootstrap"
            warnings.warn(f"seed {row['seed']}: no mixture was fitted; {advice}", stacklevel=3)
        if row.get("curriculum/num_expansions") == 0:
            advice = "train for longer, or see adr.start and adr.high_threshold"
            warnings.warn(f"seed {row['seed']}: no bound ever moved; {advice}", stacklevel=3)
        if row["update"] == 1 and row["curriculum/scouted_steps"] >= config.env_steps > 0:
            message = f"seed {row['seed']}: scouting used up env_steps before any learning"
            warnings.warn(message, stacklevel=3)
        if not np.isfinite(row["agent/loss"]):
            warnings.warn(f"seed {row['seed']}: the loss is {row['agent/loss']}", stacklevel=3)
