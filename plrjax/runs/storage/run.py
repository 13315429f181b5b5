"""A run folder as an object, and the state in its last checkpoint."""

import collections
import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from plrjax import Policy, Space
from plrjax._core.errors import ConfigError, refusing
from plrjax._core.types import PyTree
from plrjax.envs import Env
from plrjax.runs.engine.experiment import Experiment
from plrjax.runs.options import dotted, sweeps
from plrjax.runs.options.changes import BUDGETS, HOUSEKEEPING
from plrjax.runs.options.config import RunConfig
from plrjax.runs.storage import folder
from plrjax.runs.storage.logs import Logs, Row
from plrjax.saving import checkpoints, files
from plrjax.saving.checkpoints import Checkpoint
from plrjax.saving.descriptions import Description, check_same


@dataclasses.dataclass(frozen=True)
class Run(Logs):
    """A run: its ``config``, its ``folder``, and what it has reached.

    Attributes:
        summary: As in ``summary.json``. It is empty if the run has not finished.
        state: The last state, with a leading axis over the seeds. In a sweep, that axis has all
            seeds of the first setting, then those of the second, and so on.
        runs: For a sweep of anything but floats, the runs in its folder, one for each setting of
            those options. The outer run has no state or logs, and its ``summary`` has theirs.
    """

    summary: dict[str, Any]
    state: PyTree = dataclasses.field(repr=False)
    runs: tuple["Run", ...] = ()

    @property
    def env(self) -> Env:
        """The environment that the run trained in."""
        return self._experiment.problem.env

    @property
    def space(self) -> Space:
        """The space of the run's levels. Any ``num_tasks`` fixed ones were drawn from this."""
        return self._experiment.problem.space

    def policy(self, index: int = 0, *, greedy: bool = False) -> Policy:
        """Makes the policy of one of the run's agents, with any normalisation.

        Args:
            index: Which agent, along the leading axis of ``state``.
            greedy: Whether it takes the action that it rates highest.

        Returns:
            The policy, for ``plrjax.rollout`` or ``evaluate``.
        """
        experiment = self._experiment
        return experiment.policy(experiment.params(self.state, experiment.levels[1]), index, greedy)

    @functools.cached_property
    def _experiment(self) -> Experiment:
        if self.runs:
            raise ValueError(f"{self.folder} has several runs; use one of its Run.runs")
        return Experiment(self.config)

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "_experiment"}


def load(run_folder: files.PathName) -> Run:
    """Opens a run, finished or not, on one device. It changes nothing in the folder.

    Any module that its options name is imported.

    Args:
        run_folder: A folder that ``train`` filled.

    Returns:
        The run, with the state of its last checkpoint.

    Raises:
        ConfigError: If it is no run folder, or has no checkpoint that is intact and fits it.
    """
    path = files.local(run_folder)
    config = folder.stored_config(path)
    if parts := begun(path, config):
        return of_runs(config, path, list(map(load, parts)))
    experiment, checkpoint = _opened(path, config)
    state = state_of(path, checkpoint, experiment.state_shapes())
    summary = {}
    if (file := path / folder.SUMMARY).exists():
        with refusing(f"{file}: "):
            summary = json.loads(file.read_bytes())
    return Run(experiment.config, path, summary, state)


def of_runs(config: RunConfig, path: Path, runs: list[Run]) -> Run:
    """Returns the outer run of a sweep, which is finished once every setting has a finished run."""
    summary = {run.folder.name: run.summary for run in runs if run.summary}
    is_finished = all(sweeps.served_by(x, summary) for x in sweeps.static_settings(config))
    return Run(config, path, summary if is_finished else {}, None, tuple(runs))


def begun(path: Path, config: RunConfig | None = None) -> dict[Path, sweeps.Setting]:
    """Returns the runs in a sweep's folder that have a checkpoint, each with its setting.

    The folder of a single run has none.
    """
    settings = sweeps.static_settings(config or folder.stored_config(path))
    names = {x.name for x in folder.members(path) if checkpoints.numbers(x / folder.CHECKPOINTS)}
    found = filter(None, (sweeps.served_by(setting, names) for setting in settings))
    if not (parts := {path / sweeps.folder_name(x): x for x in found}) and any(settings):
        raise ConfigError(f"{path} has no checkpoint")
    return parts


def last_states(run_folder: files.PathName) -> tuple[Experiment, PyTree]:
    """Returns a run's experiment, and the states of its replicas in its last checkpoint."""
    config = folder.stored_config(path := files.local(run_folder))
    if parts := begun(path, config):
        raise ConfigError(f"{path} has several runs; name one, such as {next(iter(parts))}")
    experiment, checkpoint = _opened(path, config)
    return experiment, state_of(path, checkpoint, experiment.state_shapes())


def agents(run_folder: files.PathName) -> tuple[Experiment, PyTree]:
    """Returns a run's experiment, and the parameters of its replicas in its last checkpoint."""
    experiment, states = last_states(run_folder)
    return experiment, experiment.params(states, experiment.levels[1])


def agent(run_folder: files.PathName, index: int) -> tuple[Callable, PyTree]:
    """Returns what makes one replica's policy, and its parameters, for ``Actor.from_run``."""
    experiment, params = agents(run_folder)
    return experiment.agent(params, index)


def _opened(path: Path, config: RunConfig) -> tuple[Experiment, Checkpoint]:
    with refusing(f"{path / folder.CONFIG}: "):
        experiment = Experiment(config)
    if (checkpoint := last_checkpoint(path, config)) is None:
        raise ConfigError(f"{path} has no checkpoint")
    return experiment, checkpoint


def last_checkpoint(path: Path, config: RunConfig) -> Checkpoint | None:
    checkpoint = checkpoints.read(path / folder.CHECKPOINTS)
    if checkpoint is not None:
        with refusing(f"{path}: the checkpoint does not fit {folder.CONFIG}: "):
            check_same_run(checkpoint.config, config)
    return checkpoint


def state_of(path: Path, checkpoint: Checkpoint, like: PyTree) -> PyTree:
    with refusing(f"{path}: the checkpoint does not fit the run: "):
        return checkpoint.state.to_tree(like)


def identity(config: RunConfig) -> Description:
    """Returns the options that a run keeps from start to end."""
    return {
        name: json.dumps(value, sort_keys=True)
        for name, value in dotted.values(config).items()
        if name not in BUDGETS + HOUSEKEEPING
    }


def check_same_run(stored: Description, config: RunConfig) -> None:
    """Raises unless ``config`` has a run's identity. A run with no return range may gain one."""
    fixed = {name: x for name, x in stored.items() if (name, x) != ("return_range", "[]")}
    check_same(fixed, identity(config))


def opened_up(runs: Sequence[Run]) -> list[Run]:
    """Returns the runs, with the runs of each sweep in the place of its outer one."""
    return [each for run in runs for each in run.runs or [run]]


def by_setting(
    runs: Sequence[Run], rows: list[Iterable[Row]], describe: Callable[[sweeps.Setting], str]
) -> list[tuple[str, list[Row]]]:
    """Returns a label for each setting of each run, with that setting's share of the rows."""
    names = [run.config.curriculum for run in runs]
    for other in (
        [x.folder.name for x in runs if "=" in x.folder.name],
        [str(x.folder) for x in runs],
    ):
        names = other if len(set(names)) < len(runs) else names
    groups = []
    for run, name, own in zip(runs, names, rows, strict=True):
        shares = collections.defaultdict(list)
        for row in own:
            shares[row.get("setting", 0)].append(row)
        for i, setting in enumerate(sweeps.settings(run.config)):
            words = [name] * (len(runs) > 1 or not setting) + [describe(setting)]
            groups.append((" ".join(words).strip(), shares[i]))
    return groups
