"""A run folder as an object, and the state in its last checkpoint."""

import collections
import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from plrjax._core.types import PyTree
from plrjax.runs import dotted, folder, sweeps
from plrjax.runs.config import BUDGETS, HOUSEKEEPING, RunConfig
from plrjax.runs.errors import ConfigError, refusing
from plrjax.runs.experiment import Experiment
from plrjax.runs.logs import Logs, Row
from plrjax.runs.storage import checkpoints, files
from plrjax.runs.storage.checkpoints import Checkpoint
from plrjax.runs.storage.descriptions import Description, check_same
from plrjax.training import TrainState


@dataclasses.dataclass(frozen=True)
class Run(Logs):
    """A run: its ``config``, its ``folder``, and what it has reached.

    Attributes:
        summary: As in ``summary.json``. It is empty if the run has not finished.
        state: The last state, with a leading axis over the seeds. In a sweep, that axis has all
            seeds of the first setting, then those of the second, and so on.
    """

    summary: dict[str, Any]
    state: TrainState = dataclasses.field(repr=False)


def load(run_folder: str | os.PathLike[str]) -> Run:
    """Opens a run, finished or not, on one device. It changes nothing in the folder.

    Any ``env``, ``space`` or ``network`` that the folder names is imported.

    Raises:
        ConfigError: If it is no run folder, or has no checkpoint that is intact and fits it.
    """
    path = files.local(run_folder)
    experiment, checkpoint = opened(path)
    state = state_of(path, checkpoint, experiment.state_shapes())
    summary = {}
    if (file := path / folder.SUMMARY).exists():
        with refusing(f"{file}: "):
            summary = json.loads(file.read_bytes())
    return Run(experiment.config, path, summary, state)


def opened(path: Path) -> tuple[Experiment, Checkpoint]:
    config = folder.stored_config(path)
    with refusing(f"{path / folder.CONFIG}: "):
        experiment = Experiment(config)
    if (checkpoint := last_checkpoint(path, config)) is None:
        raise ConfigError(f"{path} has no checkpoint")
    return experiment, checkpoint


def last_checkpoint(path: Path, config: RunConfig) -> Checkpoint | None:
    checkpoint = checkpoints.read(path / folder.CHECKPOINTS)
    if checkpoint is not None:
        with refusing(f"{path}: the checkpoint does not fit {folder.CONFIG}: "):
            check_same(checkpoint.config, identity(config))
    return checkpoint


def state_of(path: Path, checkpoint: Checkpoint, like: PyTree) -> TrainState:
    with refusing(f"{path}: the checkpoint does not fit the run: "):
        return checkpoint.state.to_tree(like)


def identity(config: RunConfig) -> Description:
    """The options that a run keeps from start to end."""
    return {
        name: json.dumps(value, sort_keys=True)
        for name, value in dotted.values(config).items()
        if name not in BUDGETS + HOUSEKEEPING
    }


def by_setting(
    runs: Sequence[Run], rows: list[Iterable[Row]], describe: Callable[[sweeps.Setting], str]
) -> list[tuple[str, list[Row]]]:
    """Each setting of each run: a label, and its share of that run's rows."""
    names = [run.config.curriculum for run in runs]
    if len(set(names)) < len(names):
        names = [str(run.folder) for run in runs]
    groups = []
    for run, name, own in zip(runs, names, rows, strict=True):
        shares = collections.defaultdict(list)
        for row in own:
            shares[row.get("setting", 0)].append(row)
        for i, setting in enumerate(sweeps.settings(run.config)):
            words = [name] * (len(runs) > 1 or not setting) + [describe(setting)]
            groups.append((" ".join(words).strip(), shares[i]))
    return groups
