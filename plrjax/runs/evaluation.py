"""Evaluates the agents in a run's last checkpoint: what ``plrjax eval`` does."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from plrjax import training
from plrjax._core import checks
from plrjax._core.control import take
from plrjax._core.types import Key, PyTree
from plrjax.envs import maze
from plrjax.envs.maze.families import SIZES
from plrjax.runs import dotted, run, sweeps
from plrjax.runs.config_files import read_text
from plrjax.runs.errors import ConfigError, refusing
from plrjax.runs.experiment import Experiment
from plrjax.runs.logs import Row
from plrjax.runs.parts import make_agent
from plrjax.runs.problems import Mazes, Problem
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
) -> list[Row]:
    """Plays each seed's agent from the last checkpoint, with sampled actions.

    The levels are those of the maze files, if any are given. Otherwise they are the held-out
    levels, by family and size for mazes, and new solvable levels from the training space.

    Args:
        num_episodes: On each level, in each pass.
        random_levels: How many of those new levels.
        worst_share: This share of them is chosen on one pass, and scored on a second.
        seed: Of the new levels and the agent's luck.

    Returns:
        A dict for each set of levels: its ``group`` and ``name``, ``num_levels`` and
        ``num_unsolvable``, and lists with each seed's ``success`` and ``return``. A sweep has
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
        checks.positive("worst_share", worst_share)
        checks.fraction("worst_share", worst_share)
    experiment, checkpoint = run.opened(Path(run_folder))
    config = experiment.config
    if files and not isinstance(experiment.problem, Mazes):
        raise ConfigError(f"maze files need a maze run, and {run_folder} is of {config.preset}")

    params = run.state_of(Path(run_folder), checkpoint, experiment.state_shapes()).agent.params
    # No training seed is this large, so these levels and this luck are new.
    level_key, play_key = jax.random.split(jax.random.key(2**31 - 1 - seed))
    examiner = _Examiner(experiment, params, play_key, num_episodes)
    if files:
        rows = [row for name, levels in files.items() for row in examiner.on_file(name, levels)]
    else:
        levels = _solvable(level_key, experiment.problem, random_levels)
        rows = [*examiner.on_held_out(), *examiner.on_random(levels, worst_share)]
    if not config.sweep:
        return rows
    return [
        row
        | {"setting": i, "sweep": setting}
        | {name: row[name][i * config.seeds :][: config.seeds] for name in ("success", "return")}
        for i, setting in enumerate(sweeps.settings(config))
        for row in rows
    ]


@dataclasses.dataclass(frozen=True, eq=False)
class _Examiner:
    experiment: Experiment
    params: PyTree
    key: Key
    num_episodes: int

    def on_file(self, name: str, levels: maze.MazeLevel) -> Iterator[Row]:
        result, solvable = self._play(training.evaluate, levels), np.array(maze.is_solvable(levels))
        yield _row(name, name, result, slice(None), solvable)
        if 1 < len(solvable) <= _MAX_LISTED:
            for i in range(len(solvable)):
                yield _row(name, f"{name}, maze {i + 1}", result, [i], solvable)

    def on_held_out(self) -> Iterator[Row]:
        if not isinstance(self.experiment.problem, Mazes):
            held_out, _ = self.experiment.levels
            yield _row("held-out", "held-out", self._play(training.evaluate, held_out))
            return
        families = maze.held_out(self.experiment.config.level_seed)
        result = self._play(training.evaluate, maze.concatenate(families.values()))
        index = np.arange(result.success.shape[1]).reshape(len(families), len(SIZES), -1)
        yield _row("held-out", "held-out", result)
        for name, rows in zip(families, index, strict=True):
            yield _row("family", name, result, rows.ravel())
        for size, rows in zip(SIZES, index.swapaxes(0, 1), strict=True):
            yield _row("size", f"{size}x{size}", result, rows.ravel())

    def on_random(self, levels: PyTree, share: float) -> Iterator[Row]:
        result = self._play(training.evaluate_worst, levels, worst_share=share)
        yield _row("random", "random", result.first_pass)
        yield _row("random", f"random, worst {100 * share:.6g}%", result.second_pass)

    def _play(self, evaluator: PyTree, levels: PyTree, **options: float) -> PyTree:
        """Results with a leading axis over the lanes, which take turns to bound memory."""
        config, problem = self.experiment.config, self.experiment.problem

        def all_lanes(params: PyTree, levels: PyTree) -> PyTree:
            def one(lane: tuple[sweeps.Setting, PyTree]) -> PyTree:
                setting, params = lane
                policy = make_agent(dotted.assign(config, setting), problem).policy(params)
                rest = (levels, problem.max_steps, self.num_episodes)
                return evaluator(self.key, problem.env, policy, *rest, **options)

            return jax.lax.map(one, (sweeps.Lane.stacked(config).setting, params))

        return jax.device_get(jax.jit(all_lanes)(self.params, levels))


def _row(
    group: str,
    name: str,
    result: Evaluation,
    chosen: PyTree = slice(None),
    solvable: np.ndarray | None = None,
) -> Row:
    success, returns = (
        np.asarray(x, float)[:, chosen] for x in (result.success, result.episode_return)
    )
    return {
        "group": group,
        "name": name,
        "num_levels": success.shape[1],
        "num_unsolvable": 0 if solvable is None else int(np.sum(~solvable[chosen])),
        "success": success.mean(axis=1).tolist(),
        "return": returns.mean(axis=1).tolist(),
    }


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
        levels, solvable = jax.device_get(draw(len(kept)))
        kept.append(take(levels, solvable))
        found += solvable.sum()
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *kept)
