"""Evaluates the agents in a run's last checkpoint: what ``plrjax eval`` does."""

import dataclasses
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from plrjax import training
from plrjax._core import checks
from plrjax._core.control import take
from plrjax._core.errors import ConfigError, refusing
from plrjax._core.types import Key, PyTree
from plrjax.envs import maze
from plrjax.envs.base import key_of_seed
from plrjax.runs.engine.experiment import Experiment
from plrjax.runs.options import sweeps
from plrjax.runs.options.config_files import read_text
from plrjax.runs.problems import Problem
from plrjax.runs.reporting.measures import HAS_SUCCESS, Judging
from plrjax.runs.storage import run
from plrjax.runs.storage.logs import Row
from plrjax.saving.files import local
from plrjax.saving.snapshots import with_key_of, without_keys
from plrjax.training import Evaluation

_MAX_LISTED = 20  # A file with more mazes gets no row for each.
_DRAWS_PER_SOLVABLE = 1000  # The search for solvable levels gives up beyond this.


def read_mazes(path: str | os.PathLike[str]) -> maze.MazeLevel:
    """Reads a file of up to 10 MB, in UTF-8, UTF-16 or UTF-32, as ``maze.from_text`` does.

    Raises:
        ConfigError: With the file's name, the line and the cause.
    """
    text = read_text(path, max_megabytes=10)
    with refusing(f"{path}, "):
        return maze.from_text(text)


def evaluate(
    run_folder: str | os.PathLike[str],
    level_files: Sequence[str | os.PathLike[str]] = (),
    *,
    num_episodes: int = 4,
    random_levels: int = 2000,
    worst_share: float = 0.1,
    seed: int = 0,
    max_steps: int = 0,
) -> list[Row]:
    """Plays each seed's agent from the last checkpoint, with sampled actions.

    The levels are those of the maze files, if any are given. Otherwise they are the held-out
    levels, by family and size for mazes, and new solvable levels from the training space.

    Args:
        num_episodes: On each level, in each pass.
        random_levels: How many of those new levels.
        worst_share: This share of them is chosen on one pass, and scored on a second.
        seed: Of the new levels and the agent's luck.
        max_steps: In place of the run's limit on an episode, unless 0. It raises a maze's own too.

    Returns:
        A dict for each set of levels: its ``group`` and ``name``, ``num_levels``,
        ``num_unsolvable``, ``num_too_long`` (solvable, but not within the limit), and lists with
        each seed's ``success`` and ``return``. Where the environment flags no success, that is a
        return above 0, and the dict has ``has_success``, false, and the ``measure``. A sweep has
        such dicts for each setting, with its index as ``setting`` and its values as ``sweep``.

    Raises:
        ConfigError: If an option, the folder or a file cannot be used.
    """
    if isinstance(level_files, str | os.PathLike):
        level_files = [level_files]
    files = {str(path): read_mazes(path) for path in level_files}
    with refusing():
        checks.size("num_episodes", num_episodes, maximum=10_000)
        checks.size("random_levels", random_levels, maximum=1_000_000)
        checks.size("num_episodes times random_levels", num_episodes * random_levels, maximum=10**8)
        checks.size("seed", seed, minimum=0)
        checks.size("max_steps", max_steps, minimum=0, maximum=10**6)
        checks.positive("worst_share", worst_share)
        checks.fraction("worst_share", worst_share)
    path = local(run_folder)
    if parts := run.begun(path):
        options = num_episodes, random_levels, worst_share, seed, max_steps
        named = dict(zip(evaluate.__kwdefaults__ or (), options, strict=True))
        rows = [
            row | {"sweep": setting | row.get("sweep", {})}
            for part, setting in parts.items()
            for row in evaluate(part, level_files, **named)  # type: ignore[arg-type]
        ]
        settings = list(dict.fromkeys(str(row["sweep"]) for row in rows))
        return [row | {"setting": settings.index(str(row["sweep"]))} for row in rows]
    experiment, params = run.agents(path)
    config, problem = experiment.config, experiment.problem
    problem = dataclasses.replace(problem, max_steps=max_steps or problem.max_steps)
    if files and not problem.plays_mazes:
        raise ConfigError(f"maze files need a maze run, and {run_folder} is of {config.preset}")

    # No training seed is this large, so these levels and this luck are new.
    level_key, play_key = jax.random.split(key_of_seed(2**31 - 1 - seed))
    examiner = _Examiner(experiment, problem, params, play_key, num_episodes)
    if files:
        rows = [row for name, levels in files.items() for row in examiner.on_file(name, levels)]
    else:
        levels = _solvable(level_key, problem, random_levels)
        rows = [*examiner.on_held_out(), *examiner.on_random(levels, worst_share)]
    if not problem.has_success:
        measure = Judging.of(config.measure, has_success=False).measure
        rows = [row | {HAS_SUCCESS: False, "measure": measure} for row in rows]
    if not config.sweep:
        return rows
    return [
        row
        | {"setting": i, "sweep": setting}
        | {name: row[name][i * config.seeds :][: config.seeds] for name in ("success", "return")}
        for i, setting in enumerate(sweeps.settings(config))
        for row in rows
    ]


class _Results(NamedTuple):
    """Of each level. ``scores`` has a leading axis over the replicas."""

    scores: Evaluation
    unsolvable: np.ndarray
    too_long: np.ndarray

    def row(self, group: str, name: str, chosen: PyTree = slice(None)) -> Row:
        success, returns = (
            np.asarray(x, float)[:, chosen]
            for x in (self.scores.success, self.scores.episode_return)
        )
        return {
            "group": group,
            "name": name,
            "num_levels": success.shape[1],
            "num_unsolvable": int(self.unsolvable[chosen].sum()),
            "num_too_long": int(self.too_long[chosen].sum()),
            "success": success.mean(axis=1).tolist(),
            "return": returns.mean(axis=1).tolist(),
        }


@dataclasses.dataclass(frozen=True, eq=False)
class _Examiner:
    experiment: Experiment
    problem: Problem
    params: PyTree
    key: Key
    num_episodes: int

    def on_file(self, name: str, levels: maze.MazeLevel) -> Iterator[Row]:
        results = self._results(f"mazes of {name}", levels, self._play(training.evaluate, levels))
        yield results.row(name, name)
        if 1 < len(levels.heading) <= _MAX_LISTED:
            for i in range(len(levels.heading)):
                yield results.row(name, f"{name}, maze {i + 1}", [i])

    def on_held_out(self) -> Iterator[Row]:
        suite = self.problem.suite(self.experiment.config.level_seed)
        levels, groups = suite or (self.experiment.levels[0], {})
        results = self._results("held-out levels", levels, self._play(training.evaluate, levels))
        yield results.row("held-out", "held-out")
        yield from (results.row(*names, rows) for names, rows in groups.items())

    def on_random(self, levels: PyTree, share: float) -> Iterator[Row]:
        by = Judging.of(self.experiment.config.measure, self.problem.has_success).base
        passes = self._play(training.evaluate_worst, levels, worst_share=share, by=by)
        results = self._results("random levels", levels, passes.first_pass)
        yield results.row("random", "random")
        # Each agent has its own worst levels. These counts are of the first one's.
        worst = _Results(passes.second_pass, *(x[passes.indices[0]] for x in results[1:]))
        yield worst.row("random", f"random, worst {100 * share:.6g}%")

    def _results(self, name: str, levels: PyTree, scores: Evaluation) -> _Results:
        """Warns where the limit, and not the agent, decides the result."""
        problem = self.problem
        too_long = problem.too_long(levels)
        if too_long.any():
            message = problem.describe_too_long(too_long, name)
            warnings.warn(f"{message}; raise max_steps (--max-steps)", stacklevel=1)
        if (share := 1 - scores.finished.mean()) > 1e-6:
            warnings.warn(
                f"{share:.0%} of the episodes on the {name} were cut short after "
                f"{problem.max_steps:,} steps; raise max_steps (--max-steps)",
                stacklevel=1,
            )
        return _Results(scores, ~np.asarray(problem.is_solvable(levels)), too_long > 0)

    def _play(self, evaluator: PyTree, levels: PyTree, **options: float | str) -> PyTree:
        """Results with a leading axis over the replicas, which take turns to bound memory."""
        config, problem, tasks = self.experiment.config, self.problem, self.experiment.levels[1]

        def all_replicas(params: PyTree, levels: PyTree) -> PyTree:
            def one(replica: tuple[sweeps.Setting, PyTree]) -> PyTree:
                setting, params = replica
                policy = self.experiment.learner(setting, tasks).policy(params)
                rest = (levels, problem.max_steps, self.num_episodes)
                return evaluator(self.key, problem.eval_env, policy, *rest, **options)

            return jax.lax.map(one, (sweeps.Replica.stacked(config).setting, params))

        return jax.device_get(jax.jit(all_replicas)(self.params, levels))


def _solvable(key: Key, problem: Problem, count: int) -> PyTree:
    """That many levels of the space, by rejection."""
    batch = 2048

    @jax.jit
    def draw(turn: int) -> tuple[PyTree, jax.Array]:
        levels = problem.space.sample_batch(jax.random.fold_in(key, turn), batch)
        return levels, problem.is_solvable(levels)

    kept: list[PyTree] = []
    found = 0
    while found < count:
        if len(kept) * batch > _DRAWS_PER_SOLVABLE * (found + 10):
            raise ConfigError(f"fewer than 1 in {_DRAWS_PER_SOLVABLE} random levels can be solved")
        levels, solvable = draw(len(kept))
        kept.append(take(jax.device_get(without_keys(levels)), np.asarray(solvable)))
        found += int(solvable.sum())
    joined = jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *kept)
    return jax.tree.map(with_key_of, joined, levels)
