"""Takes a config through a run's stages, in order: check, build, compile, drive and record."""

import contextlib
import dataclasses
import functools
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from plrjax._core.control import take
from plrjax._core.errors import ConfigError, RunStopped, refusing
from plrjax._core.types import PyTree
from plrjax.runs import imports
from plrjax.runs.engine import processes, troubles
from plrjax.runs.engine.loop import Loop, untrained
from plrjax.runs.engine.plan import plan
from plrjax.runs.engine.program import Program
from plrjax.runs.engine.progress import Board, Display
from plrjax.runs.engine.recorder import Recorder
from plrjax.runs.engine.stopping import Signals
from plrjax.runs.options import budgets, dotted, sweeps
from plrjax.runs.options.changes import changed
from plrjax.runs.options.config import RunConfig
from plrjax.runs.reporting import curves, sheet
from plrjax.runs.storage import folder, logs, run, summary
from plrjax.runs.storage.logs import Logs, Row
from plrjax.runs.storage.run import Run
from plrjax.saving import checkpoints, files, migrations, snapshots
from plrjax.saving.checkpoints import Checkpoint
from plrjax.saving.files import PathName


def train(
    config: RunConfig,
    out: PathName | None = None,
    *,
    progress: bool = True,
    resume: bool = False,
) -> Run:
    """Trains all seeds and settings under one vmap, and fills a run folder.

    A sweep of anything but floats trains one run after another, each in a folder within ``out``.

    Args:
        config: The options, from ``preset`` or ``read_config``.
        out: A new or empty folder, or one whose run got no results. By default, a new one under
            ``runs/``.
        progress: Whether to show a progress bar on standard error.
        resume: If ``out`` has this run already, go on with it. So a job that is pre-empted can be
            started again by the same call.

    Returns:
        The finished run.

    Raises:
        ConfigError: Before any training, if an option or the folder cannot be used.
        RunStopped: For SIGTERM, a NaN or a failed write.
        KeyboardInterrupt: For Ctrl-C, once a checkpoint is saved.
    """
    signals, began = Signals(), time.perf_counter()
    with signals.handled(), contextlib.ExitStack() as stack:
        with refusing():
            if not isinstance(config, RunConfig):
                raise TypeError(f"config must come from preset() or read_config(), got {config!r}")
            if resume and out is None:
                raise ValueError("resume needs out, the folder to go on in")
            config = changed(config, dotted.values(config), merge_tables=False)  # Checks the types.
            resumed = files.local(out) if resume and out else None
            begun = processes.from_leader(lambda: folder.as_begun(resumed, config))
        config, programs = plan(*begun)
        board = stack.enter_context(contextlib.closing(Board(programs, progress)))
        if "" in programs:
            return _train(programs[""], config, out, board, resume, signals, began=began)
        with _claimed(config, out, resume) as (path, stored):
            config = _continuing(path, stored, config)
            keeps_budget = (stored.updates, stored.env_steps) == (config.updates, config.env_steps)
            parts = {}
            for name, program in programs.items():
                with refusing(f"with {name}: "):
                    parts[name] = _checked_part(path / name, program, keeps_budget)
            processes.from_leader(lambda: folder.write_config(path, config))
            runs = [  # Each program is let go once it has run.
                _train(programs.pop(name), part, path / name, board, True, signals, path)
                for name, part in parts.items()
            ]
            processes.from_leader(lambda: curves.plot_curves(runs, path / "curves.png"))
        return run.of_runs(config, path, runs)


def _checked_part(path: Path, program: Program, keeps_budget: bool) -> RunConfig:
    """Raises what one run of a sweep would before it trains, and returns the options to use.

    A run that has been extended on its own keeps that budget, if the sweep's is as it was.
    """
    config = program.experiment.config
    if not processes.from_leader(lambda: checkpoints.numbers(path / folder.CHECKPOINTS)):
        _traced(program, is_new=True)
        return config
    own = processes.from_leader(lambda: folder.stored_config(path))
    try:
        processes.from_leader(lambda: _is_finished(path, *_starting_point(path, own, config)))
    except ConfigError:
        if not keeps_budget:
            raise
        return dataclasses.replace(config, updates=own.updates, env_steps=own.env_steps)
    return config


def _traced(program: Program, is_new: bool) -> PyTree:
    """Traces a program, unless that has been done, and returns the shapes of its state."""
    if program.like is not None:
        return program.like
    config = program.experiment.config
    needs_agents = is_new and config.init_from
    trained = processes.from_leader(lambda: _trained(config)) if needs_agents else None
    with imports.locating():
        return program.trace(trained)


@contextlib.contextmanager
def _claimed(config: RunConfig, out: PathName | None, resume: bool) -> Iterator[folder.Claim]:
    with contextlib.ExitStack() as stack:
        yield processes.from_leader(
            lambda: stack.enter_context(folder.claimed(config, out, resume))
        )


def _train(
    program: Program,
    config: RunConfig,
    out: PathName | None,
    board: Board,
    resume: bool,
    signals: Signals,
    home: Path | None = None,
    began: float | None = None,
) -> Run:
    """Trains one program in one folder. ``home`` is the folder of any sweep that it is in."""
    began = began or time.perf_counter()
    with _claimed(config, out, resume) as (path, stored):
        config, checkpoint = processes.from_leader(lambda: _starting_point(path, stored, config))
        is_finished = _is_finished(path, config, checkpoint)
        like = _traced(program, is_new=checkpoint is None)
        state = None if checkpoint is None else run.state_of(path, checkpoint, like)
        saved = None if checkpoint is None else checkpoint.number
        if checkpoint is not None and not is_finished and processes.is_leader():
            migrations.give_notice(str(path), checkpoint.state.version)
        times = {"compile": 0.0, "train": checkpoint.notes["seconds"] if checkpoint else 0.0}
        del checkpoint  # It is as large as the state.

        recorder, results = Recorder(path, stored, saved, home or path), None
        watch = troubles.Watch(program.experiment, config)
        name = "" if home is None else path.name
        if is_finished:
            board.skip(name)
            results = processes.from_leader(lambda: _summary(path)) if stored == config else None
            if results is None:
                with recorder.opened(config):
                    recorder.finish()
        else:
            with _shown(watch, config, board, name) as (show, announce):
                begin = functools.partial(untrained, program, show) if state is None else None
                first = program.compile(begin, announce)
                signals.check()
                times["compile"] = time.perf_counter() - began
                with recorder.opened(config):
                    loop = Loop(config, program, recorder, times["train"], show, signals)
                    state = state if first is None else loop.begin(*first)
                    assert state is not None
                    state = loop.train(state, saved or 0)
                    times["train"] = loop.seconds
        assert state is not None
        finished = Run(config, path, {}, state)
        results = results or processes.from_leader(lambda: _wrap_up(finished, times, watch))
        return dataclasses.replace(finished, summary=results)


@contextlib.contextmanager
def _shown(watch: troubles.Watch, config: RunConfig, board: Board, name: str) -> Iterator[Display]:
    """Yields what takes each update's rows, for the progress bar and for warnings."""
    if not processes.is_leader():
        yield Display()
        return
    watch.before_training()
    with board.showing(name, config) as display:

        def show(rows: list[Row]) -> None:
            display.report(rows)
            if rows[0]["update"]:
                watch.after_update(rows)

        yield display._replace(report=show)


def resume(run_folder: PathName, *, progress: bool = True, **changes: Any) -> Run:
    """Goes on from a run's last checkpoint, as ``train`` would have on the same devices.

    Args:
        run_folder: A folder that ``train`` filled.
        progress: Whether to show a progress bar on standard error.
        changes: A new budget, which extends a finished run; options for checkpoints, devices,
            TensorBoard and W&B; the ``measure``; or a ``return_range``, if the run has none.

    Returns:
        The finished run.
    """
    stored = processes.from_leader(lambda: folder.stored_config(files.local(run_folder)))
    with refusing():
        config = stored.replace(**changes)
    return train(config, run_folder, progress=progress, resume=True)


def _trained(config: RunConfig) -> snapshots.Snapshot:
    """Returns the parameters that ``init_from`` gives each replica, taking its seeds in turn."""
    with refusing("init_from: "):
        source, params = run.agents(config.init_from)
        if source.config.sweep:
            raise ValueError(f"{config.init_from} is a sweep; name a run with one setting")
    seeds = np.arange(sweeps.num_replicas(config)) % config.seeds
    return snapshots.take(take(params, seeds % source.config.seeds))


def _continuing(path: Path, stored: RunConfig, config: RunConfig) -> RunConfig:
    """Checks that a config is of a folder's run, and gives it the version that began that run."""
    with refusing(f"{path} has another run: "):
        run.check_same_run(run.identity(stored), config)
    return dataclasses.replace(config, plrjax_version=stored.plrjax_version)


def _starting_point(
    path: Path, stored: RunConfig, config: RunConfig
) -> tuple[RunConfig, Checkpoint | None]:
    config = _continuing(path, stored, config)
    checkpoint = run.last_checkpoint(path, config)
    if checkpoint is not None:
        used = budgets.Budget(*checkpoint.notes["budget"])
        return budgets.continued(config, stored, checkpoint.number, used), checkpoint
    if any(row["update"] for row in Logs(config, path).metrics()):
        raise ConfigError(f"{path} has results and no checkpoint, so it cannot be resumed")
    return config, None


def _is_finished(path: Path, config: RunConfig, checkpoint: Checkpoint | None) -> bool:
    """Returns whether a checkpoint ends its run. Raises if a new budget leaves nothing to do."""
    if checkpoint is None:
        return False
    update = checkpoint.number
    budget = budgets.at(config, update + 1)
    steps = checkpoint.notes["env_steps"]
    if not budget.is_spent(update, lambda: steps):
        return False
    if list(budget) != checkpoint.notes["budget"]:
        raise ConfigError(
            f"{path} has made {update:,} updates and {min(steps):,} steps, so the budget must "
            "be larger than that"
        )
    return True


def _summary(path: Path) -> dict[str, Any] | None:
    """Returns the summary of a finished run, if it has one that can be read."""
    with contextlib.suppress(OSError, ValueError):
        return json.loads((path / folder.SUMMARY).read_bytes())
    return None


def _wrap_up(finished: Run, seconds: dict[str, float], watch: troubles.Watch) -> dict[str, Any]:
    """Draws the pictures and writes ``summary.json``, last, so that it marks a whole folder."""
    try:
        rows = summary.last_rows(finished)
        curves.plot_curves([finished], finished.folder / "curves.png")
        sheet.plot_levels(finished, finished.folder / "levels.png")
    except ConfigError as error:
        raise RunStopped(f"the run is trained and saved, but {error}", "files") from error
    text = logs.to_json(summary.summarise(finished.config, rows, seconds), indent=2)
    files.replace(finished.folder / folder.SUMMARY, f"{text}\n".encode())
    watch.after_training(rows)
    return json.loads(text)
