"""Drives a compiled run from the host: steps, evaluates, logs, saves and stops."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from plrjax._core.counters import Counter
from plrjax._core.errors import RunStopped
from plrjax._core.types import PyTree
from plrjax.runs.engine import processes, rows, stopping
from plrjax.runs.engine.experiment import Outcome
from plrjax.runs.engine.program import Program
from plrjax.runs.engine.recorder import Recorder
from plrjax.runs.engine.rows import Update
from plrjax.runs.options import budgets, sweeps
from plrjax.runs.options.config import RunConfig
from plrjax.runs.storage import logs
from plrjax.runs.storage.logs import Row
from plrjax.runs.storage.run import identity
from plrjax.saving import snapshots
from plrjax.saving.checkpoints import Checkpoint

_AGREE_EVERY = 10  # Updates between the times that several processes ask each other to stop.


def untrained(program: Program, show: Callable[[list[Row]], None]) -> tuple[PyTree, Update]:
    """Makes update 0, and shows its evaluation."""
    state = program.init()
    replicas = sweeps.num_replicas(program.experiment.config)
    zeros: Any = np.zeros(replicas, np.uint32)
    outcome = Outcome({}, Counter(zeros, zeros), np.ones(replicas, bool))
    update = jax.device_get(Update(0, outcome, program.examine(state)))
    show(rows.of(program.experiment, update, 0.0)[logs.METRICS])
    return state, update


class Loop:
    """One stretch of a run. The host logs an update while the device makes the next.

    Args:
        seconds: The time spent on training in earlier stretches.
        show: A function that is given each update's rows of metrics.
    """

    def __init__(
        self,
        config: RunConfig,
        program: Program,
        recorder: Recorder,
        seconds: float,
        show: Callable[[list[Row]], None],
        signals: stopping.Signals,
    ) -> None:
        self._config, self._program, self._recorder, self._show = config, program, recorder, show
        self._identity = identity(config)
        self._last_save = time.perf_counter()
        self._origin = self._last_save - seconds
        self._unlogged: Update | None = None
        self._signals = signals

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._origin

    def begin(self, state: PyTree, update: Update) -> PyTree:
        """Records ``untrained``'s results. It waits, so a run with later rows has a checkpoint."""
        self._unlogged = update
        self._save(0, state)
        seconds = self.seconds
        self._recorder.finish()
        self._origin = time.perf_counter() - seconds  # Most of that wait is for orbax to load.
        return state

    def train(self, state: PyTree, update: int) -> PyTree:
        """Goes on from the state after ``update`` until the budget is spent."""
        config, experiment, is_last = self._config, self._program.experiment, False
        with self._signals.put_off():
            while not is_last:
                update += 1
                budget = budgets.at(config, update)
                state, outcome = self._program.step(state, update, budget)
                self._log()
                latest = Update(update, outcome)
                is_spent = budget.is_spent(update, functools.partial(latest.env_steps, experiment))
                if is_spent or update % config.eval_every == 0:
                    latest = latest._replace(examined=self._program.examine(state))
                self._unlogged = latest
                is_last = is_spent and budgets.is_final(config, update)
                self._check_in(update, state, is_last)
        return state

    def _check_in(self, update: int, state: PyTree, is_last: bool) -> None:
        """Saves if that is due, and raises if the run must stop."""
        config = self._config
        is_due = is_last or (config.checkpoint_every > 0 and update % config.checkpoint_every == 0)
        if jax.process_count() > 1 and not is_due and update % _AGREE_EVERY:
            return
        is_due |= 0 < config.checkpoint_seconds <= time.perf_counter() - self._last_save
        own = is_due, self._signals.received, self._recorder.has_failed
        due, received, failed = processes.highest(own)
        if (due or received) and not failed:
            self._save(update, state)
        if is_last or received or failed:
            saved = self._recorder.finish()
            if not is_last:
                stopping.stop(received, self._recorder.how_to_go_on(saved))

    def _log(self) -> None:
        if self._unlogged is None:
            return
        update, self._unlogged = jax.device_get(self._unlogged), None
        made = rows.of(self._program.experiment, update, self.seconds)
        self._recorder.log(made)
        if update.number and update.outcome.is_finite.all():
            self._show(made[logs.METRICS])
        if not update.outcome.is_finite.all():
            row = made[logs.METRICS][update.outcome.is_finite.argmin()]
            loss = row.get("agent/loss", 0)
            cause = "a parameter is not finite" if np.isfinite(loss) else f"the loss is {loss}"
            where = f"{sweeps.name_of(row)}, update {update.number:,}"
            saved = self._recorder.finish()
            kept = f"{self._recorder.path} keeps the checkpoint of update {saved:,}"
            raise RunStopped(f"{where}: {cause}; {kept}", "nan")

    def _save(self, update: int, state: PyTree) -> None:
        assert self._unlogged is not None
        config, steps = self._config, self._unlogged.env_steps(self._program.experiment)
        self._log()  # It raises unless the state is finite.
        self._recorder.wait()
        notes = {"seconds": self.seconds, "budget": budgets.at(config, update), "env_steps": steps}
        self._recorder.save(Checkpoint(update, self._identity, snapshots.take(state), notes))
        self._last_save = time.perf_counter()
